//! `partition = name`, and the limits after its `=>`.

use quote::ToTokens;
use syn::parse::ParseStream;
use syn::{Expr, Token};

use super::action::Call;
use super::value;
use crate::declaration::{Partition, RateLimit};
use crate::errors::{refuse, unknown};

pub fn parse(input: ParseStream) -> syn::Result<Partition> {
    let name = input.parse::<Expr>()?.into_token_stream();
    let mut partition = Partition { name, concurrency: None, rate_limit: None, is_ordered: false };
    let mut has_more = input.parse::<Option<Token![=>]>>()?.is_some();
    while has_more {
        let call = input.parse::<Call>()?;
        let word = call.name.clone();
        let is_repeated = match &*word.to_string() {
            "concurrency" => {
                let [jobs] = call.take("2")?;
                partition.concurrency.replace(value::job_limit("concurrency", jobs)?).is_some()
            }
            "rate_limit" => {
                let [jobs, span] = call.take("10, 1s")?;
                let jobs = value::job_limit("rate_limit", jobs)?;
                let span = value::above_zero("rate_limit", value::duration(span)?)?;
                partition.rate_limit.replace(RateLimit::Pair(jobs, span)).is_some()
            }
            "ordered" if call.arguments.is_some() => {
                return refuse(word, "write `ordered`, with no parentheses");
            }
            "ordered" => std::mem::replace(&mut partition.is_ordered, true),
            other => {
                return refuse(
                    word,
                    unknown("limit", other, &["concurrency", "rate_limit", "ordered"]),
                );
            }
        };
        if is_repeated {
            return refuse(&word, format!("`{word}` is given twice; keep one"));
        } else if partition.is_ordered && partition.concurrency.is_some() {
            return refuse(
                word,
                "an ordered partition runs one job at a time; remove `concurrency` or `ordered`",
            );
        }
        has_more = input.parse::<Option<Token![.]>>()?.is_some();
    }
    Ok(partition)
}

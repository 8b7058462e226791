//! Sorts errors into causes by their words alone, in the manner of the Drain log parser.
//!
//! It goes through the positions of the texts in turn. A position is variable where it takes many
//! values, and a few values that recur stay apart.

use std::collections::HashMap;

use super::words::{Shape, Word};

/// Up to this many values at one position are few.
const FEW: usize = 8;
/// Beyond this many, even plain words that each occur once are no messages of their own.
const VERY_MANY: usize = 100;

/// Each error is its words, and each cause the indexes of its errors.
pub fn sort(errors: &[&[Word]]) -> Vec<Vec<usize>> {
    let (mut causes, mut open) = (Vec::new(), vec![(0, Vec::from_iter(0..errors.len()))]);
    while let Some((position, members)) = open.pop() {
        let word = |member: &usize, position: usize| errors[*member].get(position).copied();
        let first = members.first().and_then(|member| word(member, position));
        let is_uniform = members.iter().all(|member| word(member, position) == first);
        if members.len() == 1 || (is_uniform && first.is_none()) {
            causes.push(members);
        } else if is_uniform {
            open.push((position + 1, members));
        } else {
            let total = members.len();
            let mut values = HashMap::<Option<Word>, Vec<usize>>::new();
            members
                .into_iter()
                .for_each(|member| values.entry(word(&member, position)).or_default().push(member));
            causes.extend(values.remove(&None));
            let values =
                values.into_iter().filter_map(|(word, members)| Some((word?, members))).collect();
            let parts = split(values, total, |member| word(member, position + 1));
            open.extend(parts.into_iter().map(|members| (position + 1, members)));
        }
    }
    causes
}

type Value = (Word, Vec<usize>);

/// Decides which of the values at one position stay apart. `next` gives an error's following word.
fn split(
    values: Vec<Value>,
    total: usize,
    next: impl Fn(&usize) -> Option<Word>,
) -> Vec<Vec<usize>> {
    let is_rare_word = |(word, members): &Value| word.shape() == Shape::Plain && members.len() < 3;
    let has_very_many_words = values.iter().filter(|value| is_rare_word(value)).count() > VERY_MANY;
    let (mut apart, mut variable) = (Vec::new(), Vec::new());

    // Values are weighed against those that stand before the same word, as others are of another message.
    let mut rivals = HashMap::<(bool, Option<Word>), Vec<Value>>::new();
    for value in values {
        if has_very_many_words && is_rare_word(&value) {
            variable.extend(value.1);
        } else {
            let next = value.1.first().and_then(&next).filter(|word| word.shape() == Shape::Plain);
            rivals.entry((value.0.shape() == Shape::Plain, next)).or_default().push(value);
        }
    }
    for values in rivals.into_values() {
        let are_worded = values.iter().all(|(word, _)| word.shape() != Shape::Id);
        let do_all_recur = values.iter().all(|(_, members)| members.len() >= 2);
        let tell_causes = values.len() <= FEW && (are_worded || do_all_recur);
        let are_counts = values.iter().any(|(word, _)| *word == Word::VARIABLE);
        for (_, members) in values {
            let is_frequent = members.len() >= 3 && members.len() * FEW >= total;
            match !are_counts && (tell_causes || is_frequent) {
                true => apart.push(members),
                false => variable.extend(members),
            }
        }
    }
    apart.extend((!variable.is_empty()).then_some(variable));
    apart
}

//! The manual's alert rules, as Prometheus evaluates them.

use std::process::Command;

#[test]
#[ignore = "needs promtool"]
fn each_alert_of_the_manual_fires_when_it_should() {
    let manual = include_str!("../../docs/observing.md");
    let rules = manual.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yml"), rules).unwrap();
    std::fs::write(folder.path().join("alerts.yml"), include_str!("alerts.yml")).unwrap();
    let tested = Command::new("promtool")
        .args(["test", "rules", "alerts.yml"])
        .current_dir(&folder)
        .output();
    let tested = tested.expect("this test needs Debian's `prometheus` package");
    assert!(
        tested.status.success(),
        "{}",
        String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat())
    );
}

//! Spark's structured streaming, from topic to topic.

use anyhow::Result;
use tailrace_tests::*;

use super::program::{Program, SPARK};

#[test]
#[ignore = "needs Java and Maven; run `cargo xtask clients`"]
fn a_query_transforms_every_record_and_resumes_from_its_checkpoint() -> Result<()> {
    let (client, checkpoint) = (shared()?, tempfile::tempdir()?);
    client.create(NewTopic::new("spark-in", 2))?;
    client.create(NewTopic::new("spark-out", 2))?;
    let mut expected = [Vec::new(), Vec::new()];
    for run in ["first", "second"] {
        for (partition, expected) in (0..).zip(&mut expected) {
            let lines: Vec<_> = (0..250).map(|number| format!("{run} {partition} {number}")).collect();
            client.append("spark-in", partition, Batch::of(&lines))?;
            expected.extend(lines.iter().map(|line| line.to_uppercase()));
        }
        Program::start_in(&SPARK, run, &client, "dev.tailrace.spark.Shout", &[checkpoint.path()])?
            .succeed()?;
        assert_eq!([client.values("spark-out", 0)?, client.values("spark-out", 1)?], expected);
    }
    Ok(())
}

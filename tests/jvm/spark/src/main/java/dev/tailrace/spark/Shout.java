package dev.tailrace.spark;

import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/** Streams what is new in {@code spark-in} to {@code spark-out} in upper case, and ends. */
public final class Shout {
    private Shout() {}

    public static void main(String[] arguments) throws Exception {
        var bootstrap = System.getProperty("bootstrap.servers");
        var spark = SparkSession.builder()
            .master("local[2]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.ui.enabled", false)
            .getOrCreate();
        spark.readStream()
            .format("kafka")
            .option("kafka.bootstrap.servers", bootstrap)
            .option("subscribe", "spark-in")
            .option("startingOffsets", "earliest")
            .option("maxOffsetsPerTrigger", 400)
            .load()
            .selectExpr("upper(CAST(value AS STRING)) AS value", "partition")
            .writeStream()
            .format("kafka")
            .option("kafka.bootstrap.servers", bootstrap)
            .option("topic", "spark-out")
            .option("checkpointLocation", arguments[0])
            .trigger(Trigger.AvailableNow())
            .start()
            .awaitTermination();
        spark.stop();
    }
}

<!-- A Spark job, with the Kafka client that its connector brings. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.tailrace</groupId>
    <artifactId>common</artifactId>
    <version>0</version>
    <relativePath>../common.xml</relativePath>
  </parent>
  <artifactId>spark</artifactId>
  <properties>
    <spark.version>4.3.0</spark.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.13</artifactId>
      <version>${spark.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
      <version>${spark.version}</version>
    </dependency>
  </dependencies>
</project>

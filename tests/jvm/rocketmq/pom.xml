<!-- A driver for RocketMQ's official client. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.tailrace</groupId>
    <artifactId>common</artifactId>
    <version>0</version>
    <relativePath>../common.xml</relativePath>
  </parent>
  <artifactId>rocketmq</artifactId>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client-java</artifactId>
      <version>5.2.2</version>
    </dependency>
  </dependencies>
</project>

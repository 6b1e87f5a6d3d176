<?xml version="1.0" encoding="UTF-8"?>
<!-- With Kerberos, Hadoop's shuffle needs libhadoop.so. Apache's jars lack it, and Trino's build of Hadoop has it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>spsv</groupId>
  <artifactId>native-library</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.trino.hadoop</groupId><artifactId>hadoop-apache</artifactId><version>3.3.5-3</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>

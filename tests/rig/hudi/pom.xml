<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>weir.rig</groupId>
  <artifactId>hudi</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <!-- Hudi has no bundle for a later Spark. That Spark's own Hadoop does not run on Java 25. -->
  <properties><spark>4.0.5</spark><hadoop>3.5.0</hadoop></properties>
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql_2.13</artifactId><version>${spark}</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-api</artifactId><version>${hadoop}</version></dependency>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-runtime</artifactId><version>${hadoop}</version></dependency>
    <dependency>
      <groupId>org.apache.hudi</groupId><artifactId>hudi-spark4.0-bundle_2.13</artifactId><version>1.2.1</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <!-- Hudi's SQL loads some of its classes. -->
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-hive_2.13</artifactId><version>${spark}</version></dependency>
  </dependencies>
</project>

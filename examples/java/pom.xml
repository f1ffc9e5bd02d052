<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>turnstore-tour</artifactId>
  <version>0</version>

  <properties>
    <!-- A clone of Turnstore, after `npm ci`. -->
    <turnstore.clone>${project.basedir}/../..</turnstore.clone>
    <grpc.version>1.85.1</grpc.version>
    <protobuf.version>4.36.2</protobuf.version>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <generators>${project.build.directory}/generators</generators>
    <generated>${project.build.directory}/generated-sources</generated>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protobuf-java</artifactId>
      <version>${protobuf.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-protobuf</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-stub</artifactId>
      <version>${grpc.version}</version>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-netty-shaded</artifactId>
      <version>${grpc.version}</version>
      <scope>runtime</scope>
    </dependency>

    <!-- The two programs that buf runs. -->
    <dependency>
      <groupId>com.google.protobuf</groupId>
      <artifactId>protoc</artifactId>
      <version>${protobuf.version}</version>
      <type>exe</type>
      <classifier>${os.detected.classifier}</classifier>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>protoc-gen-grpc-java</artifactId>
      <version>${grpc.version}</version>
      <type>exe</type>
      <classifier>${os.detected.classifier}</classifier>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <extensions>
      <extension>
        <groupId>kr.motd.maven</groupId>
        <artifactId>os-maven-plugin</artifactId>
        <version>1.7.1</version>
      </extension>
    </extensions>
    <plugins>
      <plugin>
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.1.0</version>
        <executions>
          <execution>
            <id>buf-generate</id>
            <phase>generate-sources</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <dependencyfilesets/>
                <copy tofile="${generators}/protoc" overwrite="true">
                  <fileset refid="com.google.protobuf:protoc:exe:${os.detected.classifier}"/>
                </copy>
                <copy tofile="${generators}/protoc-gen-grpc-java" overwrite="true">
                  <fileset refid="io.grpc:protoc-gen-grpc-java:exe:${os.detected.classifier}"/>
                </copy>
                <chmod dir="${generators}" includes="*" perm="+x"/>
                <exec executable="${turnstore.clone}/node_modules/.bin/buf" dir="${turnstore.clone}" failonerror="true">
                  <env key="PATH" path="${generators}:${env.PATH}"/>
                  <arg line="generate --template buf.gen.java.yaml --output"/>
                  <arg file="${generated}"/>
                </exec>
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <configuration>
          <compileSourceRoots>
            <root>${project.build.sourceDirectory}</root>
            <root>${generated}/turnstore-java</root>
          </compileSourceRoots>
        </configuration>
      </plugin>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.6.4</version>
        <configuration>
          <mainClass>example.Tour</mainClass>
          <cleanupDaemonThreads>false</cleanupDaemonThreads>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>

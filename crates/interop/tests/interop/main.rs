//! Unmodified Spark, Flink and Hadoop programs against real Triply processes.

mod clients;
mod commands;
mod conformance;
mod descriptors;
mod ecosystem;
mod flink;
mod hadoop_tests;
mod hdfs;
mod hostile;
mod job;
mod kerberos;
mod logins;
mod mapreduce;
mod node_client;
mod pages;
mod request_fields;
mod services;
mod shuffle;
mod spark;
mod stock;
mod tenants;

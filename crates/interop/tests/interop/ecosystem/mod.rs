//! Programs that were written for YARN, unmodified, on Triply and HDFS.

mod dask;
mod distributed_shell;
mod hive;
mod mapreduce;
mod spark_2;

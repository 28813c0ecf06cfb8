#!/usr/bin/env bash
# Stands in for the client in ZooKeeper's tarball.
exec yarn org.apache.zookeeper.ZooKeeperMain "$@"

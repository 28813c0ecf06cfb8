package org.apache.hadoop.yarn.server;

import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.service.CompositeService;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.nodemanager.ContainerStateTransitionListener;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import triply.DevCluster;
import triply.Replica;
import triply.RunWatcher;

/** Takes the place of Hadoop's class, and starts Triply's processes instead of Hadoop's daemons. */
public class MiniYARNCluster extends CompositeService {
  private final int replicas;
  private final int nodes;
  private final YarnClient client = YarnClient.createYarnClient();
  private DevCluster cluster;
  private RunWatcher watcher;

  public MiniYARNCluster(String name, int nodes, int localDirs, int logDirs) {
    this(name, 1, nodes, localDirs, logDirs);
  }

  public MiniYARNCluster(String name, int replicas, int nodes, int localDirs, int logDirs) {
    super(name);
    this.replicas = replicas;
    this.nodes = nodes;
  }

  @Override
  public void serviceInit(Configuration conf) throws Exception {
    super.serviceInit(conf instanceof YarnConfiguration ? conf : new YarnConfiguration(conf));
  }

  @Override
  protected void serviceStart() throws Exception {
    Configuration conf = getConfig();
    cluster = new DevCluster(conf, replicas, nodes);
    client.init(conf);
    client.start();
    var listeners = conf.getInstances(YarnConfiguration.NM_CONTAINER_STATE_TRANSITION_LISTENERS, ContainerStateTransitionListener.class);
    if (!listeners.isEmpty()) {
      watcher = new RunWatcher(cluster, listeners);
      watcher.start();
    }
  }

  @Override
  protected void serviceStop() {
    if (watcher != null) {
      watcher.interrupt();
    }
    client.stop();
    if (cluster != null) {
      cluster.close();
    }
  }

  /** `triply dev` has waited for them already. */
  public boolean waitForNodeManagersToConnect(long timeoutMs) throws YarnException {
    try {
      return client.getYarnClusterMetrics().getNumNodeManagers() == nodes;
    } catch (IOException cause) {
      throw new YarnException(cause);
    }
  }

  public int getActiveRMIndex() {
    try {
      for (int index = 0; index < replicas; index++) {
        if (new Replica(cluster, index, client).isActive()) {
          return index;
        }
      }
      return -1;
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  public ResourceManager getResourceManager() {
    return getResourceManager(0);
  }

  public ResourceManager getResourceManager(int index) {
    return new Replica(cluster, index, client);
  }
}

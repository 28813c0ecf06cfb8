package org.apache.hadoop.yarn.server.resourcemanager;

import java.io.IOException;
import org.apache.hadoop.service.CompositeService;
import triply.DevCluster;

/** Takes the place of Hadoop's class. Starting it starts one replica of Triply, with no nodes. */
public class ResourceManager extends CompositeService {
  private DevCluster cluster;

  public ResourceManager() {
    super("ResourceManager");
  }

  @Override
  protected void serviceStart() throws Exception {
    cluster = new DevCluster(getConfig(), 1, 0);
  }

  @Override
  protected void serviceStop() {
    if (cluster != null) {
      cluster.close();
    }
  }

  /** Tests override it. */
  protected void doSecureLogin() throws IOException {}

  /** One test calls it, and drops the answer. */
  public ClientRMService getClientRMService() {
    return null;
  }

  public RMContext getRMContext() {
    throw new UnsupportedOperationException("the test reaches into Hadoop's ResourceManager");
  }
}

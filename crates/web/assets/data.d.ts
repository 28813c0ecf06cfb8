// What the routes under /console/data answer. `src/console/data.rs` writes these.

/** `stale` is set when the replica had no leader, and answered from its own state. */
export interface Answer {
  stale?: boolean;
}

export interface Resources {
  memory: number;
  vCores: number;
}

export interface Totals extends Answer {
  replica: string;
  version: string;
  capacity: Resources;
  allocated: Resources;
  containers: number;
  pendingContainers: number;
  running: number;
  waiting: number;
  nodes: number;
  troubledNodes: number;
}

export interface Member {
  name: string;
  role: string;
  address: string;
  lag: number | null;
  term: number | null;
  version: string | null;
  problem: string;
}

export interface LeaderChange {
  leader: string;
  since_ms: number;
}

export interface Replicas extends Answer {
  members: Member[];
  spareVoters: number | null;
  leaders: LeaderChange[];
}

export interface Queue {
  path: string;
  state: string;
  guaranteed: number;
  maximum: number;
  used: number;
  allocatedMB: number;
  pendingMB: number;
  running: number;
  waiting: number;
}

export interface Queues extends Answer {
  policy: string;
  queues: Queue[];
}

export interface List<Row> extends Answer {
  rows: Row[];
  total: number;
  pageSize: number;
}

export interface ClusterNode {
  id: string;
  state: string;
  rack: string;
  nodeLabels?: string[];
  healthReport: string;
  usedMemoryMB: number;
  availMemoryMB: number;
  usedVirtualCores: number;
  availableVirtualCores: number;
  numContainers: number;
  resourceUtilization: { aggregatedContainersPhysicalMemoryMB: number; containersCPUUsage: number };
  lastHealthUpdate: number;
  version: string;
}

export interface Allocation {
  allocatedMB: number;
  allocatedVCores: number;
}

export interface Application extends Allocation {
  id: string;
  name: string;
  applicationType: string;
  user: string;
  queue: string;
  priority: number;
  state: string;
  finalStatus: string;
  progress: number;
  startedTime: number;
  elapsedTime: number;
  runningContainers: number;
  pendingContainers: number;
  diagnostics: string;
  waiting: string[];
}

export interface Attempt {
  id: number;
  appAttemptState: string;
  diagnosticsInfo: string;
  startTime: number;
  nodeId: string;
  containerId: string;
}

export interface Container extends Allocation {
  containerId: string;
  containerState: string;
  containerExitStatus: number;
  diagnosticsInfo: string;
  nodeId: string;
  finishedTime: number;
  elapsedTime: number;
}

export interface ApplicationDetails extends List<Container> {
  application: Application;
  hasPage: boolean;
  usedMB: number;
  usedCores: number;
  attempts: Attempt[];
}

export interface LogFolder {
  containerLogInfo?: { fileName: string; fileSize: string }[];
}

/** In the shape of Hadoop's NodeManager. */
export interface LogFiles extends Answer {
  containerLogsInfo: LogFolder | LogFolder[];
}

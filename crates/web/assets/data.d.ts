// What the routes under /console/data answer. `src/console` writes these. Times are in milliseconds.

/** `stale` is set when the replica had no leader, and answered from its own state. */
export interface Answer {
  stale?: boolean;
}

export interface List<Row> extends Answer {
  rows: Row[];
  total: number;
  /** The one that was asked for, or the last if there are fewer. */
  page: number;
  pageSize: number;
}

export interface Session {
  name: string;
  anonymous: boolean;
  signedIn: boolean;
  administrator: boolean;
}

export interface Amounts {
  /** In MiB. */
  memory: number;
  vcores: number;
  named: Record<string, number>;
}

export interface Measured {
  memory: number;
  cores: number;
}

export interface Totals extends Answer {
  replica: string;
  version: string;
  capacity: Amounts;
  allocated: Amounts;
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

export interface Election {
  leader: string;
  time: number;
}

export interface Replicas extends Answer {
  members: Member[];
  spareVoters: number | null;
  elections: Election[];
}

export interface OtherConsole {
  name: string;
  url: string;
}

export interface QueueUser {
  name: string;
  applications: number;
  allocated: Amounts;
}

export interface QueueLabel {
  name: string;
  guaranteed: Amounts;
  maximum: Amounts;
  allocated: Amounts;
  pending: Amounts;
}

export interface Queue {
  path: string;
  state: string;
  leaf: boolean;
  automatic: boolean;
  /** These three are fractions of the nodes that have no label. */
  guaranteed: number;
  maximum: number;
  used: number;
  limit: Amounts;
  allocated: Amounts;
  pending: Amounts;
  running: number;
  waiting: number;
  users: QueueUser[];
  labels: QueueLabel[];
}

export interface Queues extends Answer {
  policy: string;
  countsVcores: boolean;
  queues: Queue[];
}

export interface ClusterNode {
  id: string;
  state: string;
  rack: string;
  label: string;
  version: string;
  health: string;
  capacity: Amounts;
  allocated: Amounts;
  containers: number;
  used: Measured | null;
  lastHeard: number | null;
  absentFor: number | null;
}

export interface Application {
  id: string;
  name: string;
  kind: string;
  user: string;
  queue: string;
  priority: number;
  /** Its final status once it has one, and until then its state. */
  outcome: string;
  over: boolean;
  restricted: boolean;
  progress: number | null;
  submitted: number;
  elapsed: number;
  allocated: Amounts;
  containers: number;
  pendingContainers: number;
  memorySeconds: number;
  vcoreSeconds: number;
  diagnostics: string;
  waiting: string[];
}

export interface Attempt {
  id: string;
  number: number;
  state: string;
  started: number;
  elapsed: number;
  container: string | null;
  node: string | null;
  diagnostics: string;
}

export interface ApplicationDetails extends Answer {
  application: Application;
  hasPage: boolean;
  used: Measured | null;
  attempts: Attempt[];
}

export interface Container {
  id: string;
  attempt: string;
  node: string;
  outcome: string;
  status: number | null;
  diagnostics: string;
  size: Amounts;
  granted: number;
  elapsed: number;
}

export interface Containers extends List<Container> {
  /** How many more match, of applications that the visitor may not view. */
  hidden: number;
}

export interface ClusterEvent {
  sequence: number;
  time: number;
  kind: string;
  subject: string;
  actor: string;
  text: string;
  application: string | null;
  node: string | null;
}

export interface Events extends Answer {
  rows: ClusterEvent[];
  /** The `before` of the next page, if there is one. */
  older: number | null;
  droppedUntil: number | null;
}

export interface UsagePoint {
  begin: number;
  end: number;
  seconds: Amounts;
}

export interface UsageRow {
  name: string;
  applications: number;
  seconds: Amounts;
  points: UsagePoint[];
}

export interface Usage extends Answer {
  rows: UsageRow[];
  /** The filters left out usage whose user or queue was not kept. */
  incomplete: boolean;
  begin: number;
  end: number;
}

export interface LogFiles {
  rows: { name: string; size: number }[];
  /** Why files are left out. Empty if none are. */
  incomplete: string;
}

export interface LogWindow {
  /** What came before this has moved to the archive. */
  start: number;
  size: number;
  begin: number;
  end: number;
  /** The most bytes that one holds. */
  window: number;
  text: string;
}

export interface LogMatches {
  rows: { offset: number; text: string }[];
  /** Where to search on, unless the end was reached. */
  next: number | null;
}

// Each cluster's share of a Work's pods, its room, and what bounds that.

import { call } from '../api.js';
import { nameLink } from '../parts.js';
import { clusterHref } from '../route.js';
import { table } from '../table.js';

// The clusters are asked for each load, so an answer serves for a while.
const LIFETIME_MS = 3000;
let kept = {};

export async function load({ metadata: { name, uid } }) {
  const isFresh = kept.uid === uid && Date.now() - kept.time < LIFETIME_MS;
  if (!isFresh) kept = { uid, clusters: await call('shares', { name }), time: Date.now() };
  return kept.clusters;
}

function share({ replicas = 0, minReplicas, maxReplicas }) {
  return maxReplicas ? `${replicas} (${minReplicas} to ${maxReplicas})` : String(replicas);
}

export function view(clusters) {
  const rows = clusters.flatMap(({ cluster, problem, workloads = [{}] }) =>
    workloads.map((workload) => ({ cluster, problem, ...workload })),
  );
  return table({
    label: 'Shares',
    list: { total: rows.length, offset: 0, rows },
    columns: [
      { title: 'Cluster', width: 190, cell: ({ cluster }) => nameLink(cluster, clusterHref(cluster)) },
      { title: 'Workload', cell: ({ workload }) => workload },
      { title: 'Share', width: 130, cell: (row) => row.workload && share(row) },
      { title: 'Room', width: 84, cell: ({ room }) => room?.toString() },
      { title: 'Bound by', cell: ({ problem, bound }) => problem ?? bound },
    ],
    keyOf: ({ cluster, workload }) => `${cluster} ${workload}`,
    nothing: 'This placement does not go by room, and divides no replicas.',
  });
}

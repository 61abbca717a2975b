// Every cluster, those that are not Ready first.

import { call } from '../api.js';
import { h } from '../dom.js';
import { nodes } from '../format.js';
import { badge, filters, labels, nameLink, why } from '../parts.js';
import { clusterHref } from '../route.js';
import { query, table } from '../table.js';

const COLUMNS = [
  { title: 'Cluster', width: 200, cell: ({ metadata: { name } }) => nameLink(name, clusterHref(name)) },
  { title: 'State', width: 120, cell: ({ status }) => badge(status.state) },
  { title: 'Labels', cell: ({ metadata }) => labels(metadata.labels, 'clusters') },
  { title: 'Kubernetes', width: 110, cell: ({ status }) => status.facts?.kubernetesVersion },
  { title: 'Nodes', width: 90, cell: ({ status }) => nodes(status.facts) },
  { title: 'Agent', width: 84, cell: ({ status }) => status.agentVersion },
  { title: 'Reason', cell: ({ status }) => why(status) },
];

export const load = ({ params }) => call('clusters', query(params));

export const view = (list, { params }) => [
  h('h1.unseen', null, 'Clusters'),
  filters(params, 'clusters', list.counts),
  table({
    label: 'Clusters',
    list,
    columns: COLUMNS,
    keyOf: (row) => row.metadata.name,
    nothing: 'No cluster matches.',
  }),
];

// Every cluster, those that are not Ready first.

import { call } from '../api.js';
import { h } from '../dom.js';
import { nodes } from '../format.js';
import { freezeAction } from '../hold-actions.js';
import { setByHand, whyOrHolds } from '../holds.js';
import { badge, filters, labels, nameLink } from '../parts.js';
import { clusterHref } from '../route.js';
import { query, table } from '../table.js';

/** A freeze of a whole Work is in the banner, and tells nothing about one cluster. */
const isOfWholeWork = ({ scope }) => scope?.work && !scope.cluster && !scope.labelSelector;
const ownHolds = ({ holds }) => setByHand(holds).filter((hold) => !isOfWholeWork(hold));
const reason = ({ status }) => whyOrHolds({ ...status, holds: ownHolds(status) });

const COLUMNS = [
  { title: 'Cluster', width: 200, cell: ({ metadata: { name } }) => nameLink(name, clusterHref(name)) },
  { title: 'State', width: 120, cell: ({ status }) => badge(status.state) },
  { title: 'Labels', cell: ({ metadata }) => labels(metadata.labels, 'clusters') },
  { title: 'Kubernetes', width: 110, cell: ({ status }) => status.facts?.kubernetesVersion },
  { title: 'Nodes', width: 90, cell: ({ status }) => nodes(status.facts) },
  { title: 'Agent', width: 84, cell: ({ status }) => status.agentVersion },
  { title: 'Reason', cell: reason },
];

export const load = ({ params }) => call('clusters', query(params));

const brief = (row) => (row.status.message || ownHolds(row.status).length ? reason(row) : labels(row.metadata.labels));

export function view(list, { params, pulse }) {
  // A freeze knows only the selector, so it is offered only where that alone has made the list.
  const labelSelector = !params.search && !params.state && list.total > 0 && params.selector?.trim();
  const freeze = labelSelector && freezeAction(pulse, { labelSelector });
  return [
    h('h1.unseen', null, 'Clusters'),
    filters(params, 'clusters', list.counts, freeze),
    table({
      label: 'Clusters',
      list,
      columns: COLUMNS,
      brief,
      keyOf: (row) => row.metadata.name,
      nothing: 'No cluster matches.',
    }),
  ];
}

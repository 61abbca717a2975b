// Every Work, those that have failed first.

import { call } from '../api.js';
import { h } from '../dom.js';
import { placement } from '../format.js';
import { whyOrHolds } from '../holds.js';
import { badge, clipped, filters, nameLink, progress } from '../parts.js';
import { workHref } from '../route.js';
import { query, table } from '../table.js';
import { rolloutState } from './rollout.js';

const COLUMNS = [
  { title: 'Work', width: 170, cell: ({ metadata: { name } }) => nameLink(name, workHref(name)) },
  { title: 'State', width: 130, cell: ({ status }) => badge(status.state) },
  { title: 'Healthy clusters', width: 240, cell: progress },
  { title: 'Revision', width: 84, cell: ({ status }) => status.revision },
  { title: 'Rollout', width: 170, cell: ({ status }) => status.rollout && badge(rolloutState(status.rollout)) },
  { title: 'Placement', width: 130, cell: ({ spec }) => clipped(placement(spec.placement)) },
  { title: 'Reason', cell: ({ status }) => whyOrHolds(status) },
];

const brief = (work) => (work.status.message ? whyOrHolds(work.status) : progress(work));

export const worksTable = (list, nothing) =>
  table({ label: 'Works', list, columns: COLUMNS, brief, keyOf: (row) => row.metadata.name, nothing });

export const load = ({ params }) => call('works', query(params));

export const view = (list, { params }) => [
  h('h1.unseen', null, 'Works'),
  filters(params, 'Works', list.counts),
  worksTable(list, 'No Work matches.'),
];

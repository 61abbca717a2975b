// Every Source, those that have failed first.

import { call } from '../api.js';
import { h } from '../dom.js';
import { number, shortRevision, sum } from '../format.js';
import { badge, clipped, command, filters, nameLink, time, why } from '../parts.js';
import { sourceHref } from '../route.js';
import { query, table } from '../table.js';

const revision = ({ revision: whole }) => whole && h('code', { title: whole }, shortRevision(whole));

const COLUMNS = [
  { title: 'Source', width: 150, cell: ({ metadata: { name } }) => nameLink(name, sourceHref(name)) },
  { title: 'State', width: 130, cell: ({ status }) => badge(status.state) },
  { title: 'Revision', width: 180, cell: ({ status }) => revision(status) },
  { title: 'Subject', width: 200, cell: ({ status }) => clipped(status.subject) },
  { title: 'Applied', width: 110, cell: ({ status }) => time(status.applyTime) },
  {
    title: 'Works',
    width: 80,
    cell: ({ metadata, status }) => h('a', { href: sourceHref(metadata.name), tabindex: -1 }, number(status.works)),
  },
  { title: 'Reason', cell: ({ status }) => why(status) },
];

const brief = ({ status }) => (status.message ? why(status) : clipped(status.subject));

export const load = ({ params }) => call('sources', query(params));

export function view(list, { params }) {
  const isFiltered = params.search || params.selector || params.state || sum(list.counts) > 0;
  const nothing = isFiltered
    ? 'No Source matches.'
    : ['No repository is followed yet. Start with ', command('towline source add NAME --git URL'), '.'];
  return [
    h('h1.unseen', null, 'Sources'),
    filters(params, 'Sources', list.counts),
    table({ label: 'Sources', list, columns: COLUMNS, brief, keyOf: (row) => row.metadata.name, nothing }),
  ];
}

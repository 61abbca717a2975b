// Clusters against Works. Rows scroll, and columns come in pages.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, number, unquoted, words } from '../format.js';
import { holdsTip, holdWord, setByHand } from '../holds.js';
import { bar, field, nameLink, tally, tone } from '../parts.js';
import { assignmentHref, clusterHref, hrefWith, workHref } from '../route.js';
import { isPhone, query, table } from '../table.js';

const COLUMNS = 24;

export function load({ params, seen }) {
  const works = { search: params.work, offset: Math.max(0, Number.parseInt(params.column) || 0), limit: COLUMNS };
  return call('grid', { clusters: query(params), works, troubled: Boolean(params.troubled), seen });
}

export function view(list, { params }) {
  const columns = [
    { title: count(list.total, 'cluster'), width: isPhone() ? 124 : 240, cell: clusterCell },
    ...list.works.rows.map((work, index) => ({
      title: [
        h('a', { href: workHref(work.metadata.name), title: work.metadata.name }, work.metadata.name),
        bar(tally(work.status.clusters)),
      ],
      width: isPhone() ? 108 : 150,
      cell: (row) => workCell(work, row.name, row.cells[index]),
    })),
    { cell: () => null },
  ];
  const troubled = {
    href: hrefWith({ troubled: params.troubled ? '' : 'yes' }),
    'aria-current': params.troubled && 'true',
  };
  return [
    h('h1.unseen', null, 'Clusters against Works'),
    h(
      'div.filters',
      { role: 'search' },
      field('selector', 'Label selector for clusters', 'Selector: env=prod, tier in (web, api)'),
      field('search', 'Name of clusters', 'Cluster'),
      field('work', 'Name of Works', 'Work'),
      h('div.choices', null, h('a.choice', troubled, 'Only clusters in trouble'), pager(list.works)),
    ),
    table({ label: 'Grid', kind: 'grid', list, columns, keyOf: (row) => row.name, nothing: 'No cluster matches.' }),
  ];
}

function pager({ total, offset, rows }) {
  const turn = (text, column) => h('a.choice', { key: text, href: hrefWith({ column }) }, text);
  return (
    total > rows.length && [
      offset > 0 && turn('Earlier', Math.max(0, offset - COLUMNS)),
      h('span.quiet', null, `Works ${offset + 1} to ${offset + rows.length} of ${number(total)}`),
      offset + rows.length < total && turn('Later', offset + COLUMNS),
    ]
  );
}

function clusterCell({ name, state }) {
  return h('div.member', null, nameLink(name, clusterHref(name)), h('span.dot', { class: tone(state) }, words(state)));
}

function workCell({ metadata: { name }, status }, cluster, cell) {
  // An empty cell is a stop too, so that the arrows keep to their column.
  const stop = { 'data-stop': true, tabindex: -1 };
  if (!cell) return h('span.cell.none', { ...stop, 'aria-label': 'Not placed' });
  const { state, reason, message, revision, holds = [] } = cell;
  const isWaiting = reason === 'Held';
  const title = [`${name} on ${cluster}`, reason, unquoted(message), ...(isWaiting ? [] : holdsTip(holds))];
  const hold = setByHand(holds)[0] ?? (isWaiting && holds[0]);
  const isBehind = revision > 0 && revision !== status.revision;
  const note = [hold && holdWord(hold), isBehind && `r${revision}`].filter(Boolean).join(' ');
  const shown = isWaiting && state === 'Pending' ? 'Held' : state;
  return h(
    'a.cell',
    { ...stop, class: tone(shown), href: assignmentHref(name, cluster), title: title.filter(Boolean).join('\n') },
    h('span', null, words(shown)),
    note && h('small', null, note),
  );
}

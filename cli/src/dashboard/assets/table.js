// Tables of any length. Only the rows in sight, and a margin, are asked for and drawn; two spacers stand for the rest.

import { h } from './dom.js';
import { badge, empty, nameLink, time, why } from './parts.js';
import { assignmentHref } from './route.js';

const ROW_HEIGHT = 38;
const MARGIN = 20;

/** The rows to ask for. It moves in steps, so that most scrolling needs nothing new. */
export function rowsInSight() {
  const top = (document.querySelector('.scroller')?.scrollTop ?? 0) / ROW_HEIGHT;
  const offset = Math.max(0, Math.floor(top / 10) * 10 - MARGIN);
  return { offset, limit: Math.ceil(innerHeight / ROW_HEIGHT) + 2 * MARGIN + 10 };
}

/** The request for a list, from the address. */
export const query = ({ search, selector, state }) => ({ search, selector, state, ...rowsInSight() });

/** Each column is `{title, width, cell(row)}`, and one without a width takes what is left. */
export function table({ label, list: { total, offset, rows }, columns, keyOf, nothing, kind }) {
  if (total === 0) return h('div.card', { key: 'nothing' }, empty(nothing));
  const spacer = (key, rows) =>
    h('tr.spacer', { key, 'aria-hidden': 'true', '--rows': rows }, h('td', { colspan: columns.length }));
  const row = (item, index) =>
    h(
      'tr',
      { key: `row ${keyOf(item)}`, 'data-row': true, 'aria-rowindex': offset + index + 2 },
      columns.map(({ cell }) => h('td', null, cell(item))),
    );
  const head = ({ title, width }) => h('th', { scope: 'col', '--width': width && `${width}px` }, title);
  const least = columns.reduce((pixels, { title, width }) => pixels + (width ?? (title ? 180 : 0)), 0);
  return h(
    'div.card.scroller',
    { key: label, tabindex: 0, role: 'region', 'aria-label': label },
    h(
      'table',
      { class: kind, 'aria-rowcount': total + 1, '--row': `${ROW_HEIGHT}px`, '--least': `${least}px` },
      h('thead', null, h('tr', null, columns.map(head))),
      h('tbody', null, spacer('above', offset), rows.map(row), spacer('below', total - offset - rows.length)),
    ),
  );
}

/** `end` is what the rows differ in: "work" or "cluster". */
export function assignmentTable(list, end, nothing) {
  const objects = ({ healthyObjects = 0, totalObjects }) => totalObjects && `${healthyObjects} / ${totalObjects}`;
  const [isWide, isStaged] = [end === 'cluster', list.rows.some(({ spec }) => spec.stage)];
  const columns = [
    {
      title: end === 'work' ? 'Work' : 'Cluster',
      width: 190,
      cell: ({ spec }) => nameLink(spec[end], assignmentHref(spec.work, spec.cluster)),
    },
    { title: 'State', width: 130, cell: ({ status }) => badge(status.state) },
    { title: 'Revision', width: 84, cell: ({ spec }) => spec.revision },
    isWide && isStaged && { title: 'Stage', width: 110, cell: ({ spec }) => spec.stage },
    isWide && { title: 'Objects', width: 90, cell: ({ status }) => objects(status) },
    { title: 'Reason', cell: ({ status }) => why(status) },
    isWide && { title: 'Reported', width: 110, cell: ({ status }) => time(status.updateTime) },
  ];
  return table({
    label: 'Assignments',
    list,
    columns: columns.filter(Boolean),
    keyOf: ({ spec }) => spec[end],
    nothing,
  });
}

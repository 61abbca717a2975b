// Tables of any length. Only the rows in sight, and a margin, are asked for and drawn; two spacers stand for the rest.

import { h } from './dom.js';
import { whyOrHolds } from './holds.js';
import { badge, empty, nameLink, time } from './parts.js';
import { tableTop } from './position.js';
import { assignmentHref } from './route.js';

const MARGIN = 20;
// As in phone.css.
const PHONE = matchMedia('(width < 640px)');

export const isPhone = () => PHONE.matches;
const rowHeight = () => (isPhone() ? 56 : 38);

/** The rows to ask for. It moves in steps, so that most scrolling needs nothing new. */
export function rowsInSight() {
  const top = tableTop() / rowHeight();
  const offset = Math.max(0, Math.floor(top / 10) * 10 - MARGIN);
  return { offset, limit: Math.ceil(innerHeight / rowHeight()) + 2 * MARGIN + 10 };
}

/** The request for a list, from the address. */
export const query = ({ search, selector, state }) => ({ search, selector, state, ...rowsInSight() });

/** One column of two lines: the name and the state, and then `brief(row)`. */
function briefColumn([name, state], brief) {
  const cell = (row) => [h('div.member', null, name.cell(row), state.cell(row)), h('div.brief', null, brief(row))];
  return { title: name.title, cell };
}

/**
 * Each column is `{title, width, cell(row)}`, and one without a width takes what is left. With `brief`, a phone shows
 * that in place of all columns but the first two.
 */
export function table({ label, list: { total, offset, rows }, columns: all, brief, keyOf, nothing, kind }) {
  const columns = brief && isPhone() ? [briefColumn(all, brief)] : all;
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
    { key: label, tabindex: 0, role: 'region', 'aria-label': label, '--total': total, '--row': `${rowHeight()}px` },
    h(
      'table',
      { class: kind, 'aria-rowcount': total + 1, '--least': `${least}px` },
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
    { title: 'Reason', cell: ({ status }) => whyOrHolds(status) },
    isWide && { title: 'Reported', width: 110, cell: ({ status }) => time(status.updateTime) },
  ];
  return table({
    label: 'Assignments',
    list,
    columns: columns.filter(Boolean),
    brief: ({ spec, status }) => [spec.revision && `r${spec.revision} `, whyOrHolds(status)],
    keyOf: ({ spec }) => spec[end],
    nothing,
  });
}

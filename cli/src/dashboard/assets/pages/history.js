// A Work's revisions, and what differs between any two.

import { undoAction } from '../actions.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { badge, empty, prose, time } from '../parts.js';
import { currentRoute, hrefWith } from '../route.js';

const LINES = { '+': 'good', '-': 'bad', '@': 'hunk', '\\': 'warn' };

// A revision never changes, so the last comparison is kept across reloads.
let kept = {};

export async function load({ metadata: { name, uid } }, { params }) {
  const revisions = (await call('revisions', { name })).reverse();
  const numbers = revisions.map(({ number }) => number);
  const isKept = (text) => numbers.some((number) => String(number) === text);
  const missing = [params.revision, params.from].find((text) => text && !isKept(text));
  if (missing) return { revisions, missing };
  const to = Number(params.revision || numbers[0]);
  const from = params.from ? Number(params.from) : numbers.find((number) => number < to);
  const key = [uid, from, to].join();
  if (kept.key !== key) kept = { key, changes: await call('changes', { name, from, to }) };
  return { revisions, from, to, changes: kept.changes };
}

export function view(history, context) {
  const { revisions, to, missing } = history;
  const revision = ({ number, outcome, author, createTime, note, message, chart }) =>
    h(
      'li',
      { key: number, 'data-row': true },
      h(
        'a',
        { href: hrefWith({ revision: number, from: '' }), 'data-stop': true, 'aria-current': number === to && 'true' },
        h('div.title', null, h('b', null, `Revision ${number}`), outcome && badge(outcome)),
        message && h('p.message', null, prose(message)),
        h('p', null, author && `${author} · `, time(createTime), chart && ` · ${chart}`, note && [' · ', prose(note)]),
      ),
    );
  return h(
    'div.history',
    null,
    h('ol.card.revisions', null, revisions.map(revision)),
    h(
      'section.card',
      { id: 'changes' },
      missing
        ? empty(`There is no revision ${missing}. It never was, or is no longer kept.`)
        : comparison(history, context),
    ),
  );
}

function comparison({ revisions, from, to, changes }, { pulse, work }) {
  const others = revisions.filter(({ number }) => number !== to);
  const option = ({ number }) => h('option', { key: number, value: String(number) }, `From revision ${number}`);
  const onchange = ({ target }) => location.assign(hrefWith({ revision: to, from: target.value }));
  const isOldest = to === revisions.at(-1).number;
  const choice = h(
    'select',
    { 'aria-label': 'Compare with', value: currentRoute().params.from ?? String(from ?? ''), onchange },
    others.map(option),
    isOldest && h('option', { value: '' }, 'From nothing'),
  );
  return [
    h(
      'h2',
      null,
      from ? `Changes from revision ${from} to ${to}` : `Content of revision ${to}`,
      h('div.aside', null, others.length > 0 && choice, to !== work.status.revision && undoAction(pulse, work, to)),
    ),
    changes.parts.map(part),
    changes.total === 0 && empty(from ? 'The two have the same content.' : 'It has no content.'),
    changes.isCut && empty(`The rest is too long to show. In all, ${count(changes.total, 'object')} changed.`),
  ];
}

function part({ title, change, lines }) {
  return h(
    'details.diff',
    { key: title, open: true },
    h('summary', null, h('b', null, title), h('span.quiet', null, change)),
    h(
      'pre',
      null,
      lines.map((line) => h('div', { class: LINES[line[0]] }, line)),
    ),
  );
}

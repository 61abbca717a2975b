// Freezes, pins and closed windows: what holds a change, who set it, why, and until when.

import { h } from './dom.js';
import { clock, count, relative, scope, unquoted } from './format.js';
import { thawAction } from './hold-actions.js';
import { badge, prose, time, why } from './parts.js';
import { href } from './route.js';

const KINDS = {
  Freeze: { word: 'frozen', end: 'until thawed', subject: (hold) => `Freeze of ${scope(hold.scope)}` },
  Pin: {
    word: 'pinned',
    end: 'until unpinned',
    subject: ({ work, revision }) => `Pin of ${work} at revision ${revision}`,
  },
  Window: { word: 'window', subject: () => 'Closed window' },
};

/** One word for a kind of hold, for where there is no room. */
export const holdWord = ({ kind }) => KINDS[kind]?.word ?? 'held';

function describe({ kind, ...hold }) {
  const { author, reason, createTime, endTime, stopRepair, recoveredFrom, message } = hold;
  // The broker can say it in words, if the kind is newer than this page.
  if (!KINDS[kind]) return h('div.text', null, prose(message));
  const details = [
    author && [`by ${author}`, createTime && [', ', time(createTime)]],
    endTime ? h('time', { datetime: endTime }, `until ${clock(endTime)} (${relative(endTime)})`) : KINDS[kind].end,
    stopRepair && 'drift is not repaired',
    recoveredFrom && `taken back from ${recoveredFrom} after a restore`,
  ].filter(Boolean);
  return h(
    'div.text',
    null,
    h('div', null, h('b', null, KINDS[kind].subject(hold)), reason && [': ', prose(reason)]),
    h(
      'small',
      null,
      details.map((detail, index) => [index > 0 && ' · ', detail]),
    ),
  );
}

/** `action` may give a button for a hold. */
export function holdList(holds = [], action) {
  const item = (hold) =>
    h('li', null, h('div.state', null, badge('Held')), describe(hold), h('div.aside', null, action?.(hold)));
  return holds.length > 0 && h('ul.card.items', { key: 'holds', id: 'holds' }, holds.map(item));
}

/** Most windows are closed most of the day, and no watch tells when one opens or closes. So lists leave them out. */
export const setByHand = (holds = []) => holds.filter(({ kind }) => kind !== 'Window');

/** For a table: the reason of a status, or else the freezes and pins that hold it. */
export function whyOrHolds(status) {
  const holds = setByHand(status.holds);
  if (status.message || status.reason || !holds.length) return why(status);
  return why({ reason: 'Held', message: `by ${holds.map((hold) => hold.message).join(', and ')}` });
}

export const holdsTip = (holds = []) => holds.map(({ message }) => unquoted(`Held by ${message}`));

export function freezeNotice(pulse, freeze) {
  return h(
    'div.notice.held.with-button',
    { key: JSON.stringify(freeze.scope) },
    describe({ ...freeze, kind: 'Freeze' }),
    thawAction(pulse, freeze),
  );
}

/** The first few freezes, for the top of every page. */
export function freezeBanner(pulse) {
  const { total = 0, rows = [] } = pulse.freezes ?? {};
  const rest = total - rows.length;
  return (
    total > 0 &&
    h(
      'section.freezes',
      { id: 'freezes', 'aria-label': 'Freezes' },
      rows.map((freeze) => freezeNotice(pulse, freeze)),
      rest > 0 && h('a', { href: href(['freezes']) }, `and ${count(rest, 'more freeze')}`),
    )
  );
}

// Buttons that freeze, thaw, pin and unpin.

import { scope as inWords } from './format.js';
import { offerButton } from './question.js';

const REASON = { name: 'reason', label: 'Reason' };
const FREEZE_FIELDS = [
  { ...REASON, placeholder: 'Shown to all who meet the freeze' },
  { name: 'duration', label: 'For how long', placeholder: 'Such as 2h; empty is until thawed' },
  { name: 'stopRepair', label: 'Stop repairing drift too, so that hand edits stay', type: 'checkbox' },
];

const button = (pulse, id, offer) => offerButton(pulse, 'editor', id, { ...offer, route: 'hold' });

/** Absent if `holds` has a freeze of this very scope, which a new one would replace. */
export function freezeAction(pulse, scope, holds = []) {
  const subject = inWords(scope);
  const isFrozen = [...pulse.freezes.rows, ...holds].some((hold) => hold.scope && inWords(hold.scope) === subject);
  return (
    !isFrozen &&
    button(pulse, `freeze ${subject}`, {
      label: 'Freeze',
      title: `Freeze ${subject}?`,
      text: 'No new revision, rendering or removal gets through, not even a rollback. No apply lifts the freeze.',
      request: { verb: 'freeze', scope },
      fields: FREEZE_FIELDS,
    })
  );
}

export function thawAction(pulse, { scope, author, reason, stopRepair }) {
  const subject = inWords(scope);
  const repair = stopRepair ? ', and hand edits are reverted' : '';
  return button(pulse, `thaw ${subject}`, {
    label: 'Thaw',
    isGrave: true,
    title: `Thaw ${subject}?`,
    text: `It was frozen by ${author}: “${reason}”. Unless something else holds them, waiting changes go out${repair}.`,
    request: { verb: 'thaw', scope },
  });
}

export function pinAction(pulse, { spec: { work, cluster, revision }, status }) {
  const isPinned = status.holds?.some(({ kind }) => kind === 'Pin');
  return (
    !isPinned &&
    status.state !== 'Deleting' &&
    button(pulse, `pin ${work} ${cluster}`, {
      label: 'Pin',
      title: `Pin ${work} on ${cluster}?`,
      text: 'The cluster stays at one revision until it is unpinned, and rollouts go on without it.',
      request: { verb: 'pin', work, cluster },
      fields: [
        { ...REASON, placeholder: 'Optional' },
        { name: 'revision', label: 'Revision', placeholder: revision && `${revision}, which it runs` },
      ],
    })
  );
}

export function unpinAction(pulse, cluster, { kind, work, revision, author, reason }) {
  const why = reason ? `: “${reason}”` : '';
  return (
    kind === 'Pin' &&
    button(pulse, `unpin ${work} ${cluster}`, {
      label: 'Unpin',
      isGrave: true,
      title: `Unpin ${work} on ${cluster}?`,
      text: `It was pinned at revision ${revision} by ${author}${why}. It will follow the Work again.`,
      request: { verb: 'unpin', work, cluster },
    })
  );
}

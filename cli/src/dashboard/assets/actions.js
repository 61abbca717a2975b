// Buttons that change the fleet. Each asks first, and shows the broker's refusal in the same dialog.

import { call } from './api.js';
import { dialog, showDialog } from './dialog.js';
import { h } from './dom.js';
import { count, finding } from './format.js';

const ROLES = ['viewer', 'editor', 'admin'];

function ask({ label, title, text, request, isGrave }, refusal, isBusy) {
  const confirm = refusal?.needsConfirmation ?? false;
  const again = (...outcome) => ask({ label, title, text, request, isGrave }, ...outcome);
  const onclick = async () => {
    if (isBusy) return;
    again(refusal, true);
    await call('act', { ...request, confirm }).then(() => dialog.close(), again);
  };
  showDialog(
    title,
    [h('p.sentence', null, text), refusal && h('p.notice.bad', { role: 'alert' }, refusal.message)],
    h(
      'button.primary',
      { key: 'go', class: isGrave && 'grave', 'aria-disabled': isBusy && 'true', onclick },
      confirm ? `${label} anyway` : label,
    ),
  );
}

/** Absent where the role does not allow it, and disabled while the page cannot be believed. */
function button(pulse, role, { metadata }, { verb, details, isPrimary, ...question }) {
  if (ROLES.indexOf(pulse.role) < ROLES.indexOf(role)) return null;
  const request = { verb, name: metadata.name, version: metadata.resourceVersion, ...details };
  const onclick = () => ask({ ...question, request });
  return h(
    'button',
    { key: verb, class: isPrimary && 'primary', disabled: pulse.link !== 'live', onclick },
    question.label,
  );
}

export function clusterActions(pulse, cluster) {
  const {
    metadata: { name },
    status,
  } = cluster;
  return (
    status.reason === 'AwaitingApproval' && [
      button(pulse, 'admin', cluster, {
        verb: 'deny',
        label: 'Deny',
        isGrave: true,
        title: `Deny ${name}?`,
        text: `${finding(status)}. This drops the request.`,
      }),
      button(pulse, 'admin', cluster, {
        verb: 'approve',
        label: 'Approve',
        isPrimary: true,
        title: `Approve ${name}?`,
        text: `${finding(status)}. It will get every Work that is placed on it, with their Secrets.`,
      }),
    ]
  );
}

/** The buttons that let a waiting rollout go on. */
export function releaseActions(pulse, work) {
  const {
    metadata: { name },
    status: { revision, rollout = {} },
  } = work;
  const isHalted = rollout.state === 'Halted';
  // The broker takes a pause off first, and leaves a halt beneath it in place.
  const passesHalt = isHalted && !rollout.paused;
  const stage = rollout.stages?.find(({ state }) => state !== 'Passed');
  const isShort = stage?.state === 'Progressing' && (rollout.heldBySilence || (!stage.waiting && !stage.inFlight));
  const isHeld = !rollout.paused && (['AwaitingApproval', 'Soaking'].includes(stage?.state) || isShort);
  return [
    (rollout.paused || isHalted) &&
      button(pulse, 'editor', work, {
        verb: 'resume',
        label: 'Resume',
        details: { passesHalt },
        isPrimary: !passesHalt,
        isGrave: passesHalt,
        title: `Resume the rollout of ${name}?`,
        text:
          isHalted && rollout.paused
            ? 'This ends the pause. The rollout stays halted.'
            : `More clusters will take revision ${revision}${passesHalt ? ', in spite of the failures so far' : ''}.`,
      }),
    isHeld &&
      button(pulse, 'editor', work, {
        verb: 'promote',
        label: 'Promote',
        isPrimary: true,
        title: `Promote revision ${revision} of ${name}?`,
        details: { stage: stage.name, revision, pass: stage.state !== 'AwaitingApproval' },
        text:
          stage.state === 'AwaitingApproval'
            ? `Stage ${stage.name} starts: revision ${revision} goes to ${count(stage.clusters, 'more cluster')}.`
            : `Stage ${stage.name} waits no longer, and revision ${revision} moves on.`,
      }),
  ];
}

export function pauseAction(pulse, work) {
  const {
    metadata: { name },
    status: { revision, rollout },
  } = work;
  const isMoving = ['Progressing', 'AwaitingApproval', 'Soaking'].includes(rollout?.state) && !rollout.paused;
  return (
    isMoving &&
    button(pulse, 'editor', work, {
      verb: 'pause',
      label: 'Pause',
      title: `Pause the rollout of ${name}?`,
      text: `No further cluster takes revision ${revision}, nor a later one, until it is resumed.`,
    })
  );
}

/** With no `revision`, the broker chooses. */
export function undoAction(pulse, work, revision = 0) {
  const source = revision ? `revision ${revision}` : 'the last one that completed and has not halted since';
  const isHeld = work.spec?.suspend || work.status.rollout?.paused;
  const outlook = isHeld ? 'but no cluster takes it until the Work is resumed' : 'and rolls it out';
  return (
    work.status.revision > 1 &&
    work.status.state !== 'Deleting' &&
    button(pulse, 'editor', work, {
      verb: 'undo',
      label: revision ? `Return to revision ${revision}` : 'Undo',
      isGrave: true,
      details: { revision },
      title: `Undo revision ${work.status.revision} of ${work.metadata.name}?`,
      text: `This makes a new revision with the content of ${source}, ${outlook}.`,
    })
  );
}

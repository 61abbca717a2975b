// Buttons that let clusters in, and steer rollouts.

import { count, finding } from './format.js';
import { offerButton } from './question.js';

/** The broker refuses the request if the resource is no longer at the version that is shown. */
function button(pulse, role, { metadata }, { verb, details, ...offer }) {
  const request = { verb, name: metadata.name, version: metadata.resourceVersion, ...details };
  return offerButton(pulse, role, `${offer.label} ${metadata.name}`, { ...offer, route: 'act', request });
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
  const hasChecks = work.spec?.rollout?.stages?.some((it) => it.name === stage?.name && it.checks);
  const checks = hasChecks ? ', not even for its checks' : '';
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
            : `Stage ${stage.name} waits no longer${checks}, and revision ${revision} moves on.`,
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

// A rollout, stage by stage.

import { h } from '../dom.js';
import { number } from '../format.js';
import { badge, bar, prose, time, tone } from '../parts.js';
import { stageCheck } from './checks.js';

const COUNTS = [
  ['healthy', 'healthy', 'Healthy'],
  ['inFlight', 'in flight', 'Progressing'],
  ['waiting', 'waiting', 'Pending'],
  ['held', 'held', 'Held'],
  ['deferred', 'deferred', 'Unknown'],
  ['failed', 'failed', 'Failed'],
];

/** Whether the rollout says more about a Work than its state does. */
export const isRolling = ({ state, rollout }) => rollout && rollout.state !== 'Completed' && state !== 'Deleting';

/** The rollout's state, in one word for people. */
export const rolloutState = ({ state, needsAttention }) =>
  needsAttention && ['Progressing', 'Soaking'].includes(state) ? 'Stuck' : state;

function stage({ deferred = 0, held = 0, ...status }, checks) {
  const it = { ...status, held, deferred: deferred - held };
  const present = COUNTS.filter(([field]) => it[field]);
  const figure = ([field, word, state]) =>
    h('span.dot', { class: tone(state) }, h('b', null, number(it[field])), ` ${word}`);
  return h(
    'li',
    { key: it.name, 'aria-current': !['Passed', 'Pending'].includes(it.state) && 'step', class: tone(it.state) },
    h('div.title', null, h('h3', null, it.name), badge(it.state)),
    bar(Object.fromEntries(present.map(([field, , state]) => [state, it[field]]))),
    h(
      'div.legend',
      null,
      present.length ? present.map(figure) : 'No cluster',
      it.soakEndTime && h('span', null, 'soak ends ', time(it.soakEndTime)),
    ),
    checks,
  );
}

/** `findings` are what the clusters' checks found, each with its `stage` and `name`. */
export function rollout({ metadata, spec, status }, findings) {
  const { state, message, paused, stages = [] } = status.rollout;
  const checksOf = ({ name }) => {
    const found = (check) => findings.find((it) => it.stage === name && it.name === check.name);
    const checks = spec.rollout?.stages?.find((it) => it.name === name)?.checks;
    return checks?.map((check) => stageCheck(metadata.name, check, found(check)));
  };
  return h(
    'section.card',
    { key: 'rollout', id: 'rollout' },
    h(
      'h2',
      null,
      'Rollout',
      badge(rolloutState(status.rollout)),
      paused && state !== 'Paused' && badge('Paused'),
      h('span.quiet.sentence', null, prose(message)),
    ),
    h(
      'ol.stages',
      null,
      stages.filter((it) => it.clusters || it.name !== 'rest').map((it) => stage(it, checksOf(it))),
    ),
  );
}

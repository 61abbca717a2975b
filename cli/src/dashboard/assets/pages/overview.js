// Counts, and what needs a person first.

import { clusterActions, releaseActions } from '../actions.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { count, finding, number, sum } from '../format.js';
import { freezeAction } from '../hold-actions.js';
import {
  badge,
  bar,
  card,
  command,
  empty,
  events,
  heading,
  legend,
  nameLink,
  progress,
  prose,
  tally,
  time,
  why,
} from '../parts.js';
import { assignmentHref, clusterHref, href, sourceHref, workHref } from '../route.js';
import { isRolling, rolloutState } from './rollout.js';

const EVENTS_SHOWN = 9;

export async function load() {
  const [fleet, recent] = await Promise.all([call('overview'), call('events')]);
  return { ...fleet, recent };
}

export function view({ counts, urgent, causes, sources, notifiers, applicants, down, moving, recent }, { pulse }) {
  const causesOf = new Map(Object.entries(causes));
  const attention = [
    urgent.rows.map((work) => workItem(work, causesOf.get(work.metadata.name), pulse)),
    more(urgent, 'more Work', href(['works'])),
    sources.rows.map(sourceItem),
    more(sources, 'more Source', href(['sources'])),
    notifiers.map(notifierItem),
    applicants.rows.map((cluster) => clusterItem(cluster, pulse)),
    more(applicants, 'more applicant', href(['clusters'])),
    down.rows.map((cluster) => clusterItem(cluster, pulse)),
    more(down, 'more cluster', href(['clusters'])),
  ];
  const held =
    counts.assignments.held > 0 &&
    h('p.legend', null, `Holds keep a change from ${number(counts.assignments.held)} of them`);
  const needed = urgent.total + sources.total + notifiers.length + applicants.total + down.total;
  return [
    heading({ title: 'Overview', aside: sum(counts.clusters) > 0 && freezeAction(pulse, { all: true }) }),
    h(
      'div.stats',
      null,
      stat('Clusters', counts.clusters, 'Ready', (state) => href(['clusters'], { state })),
      stat('Works', counts.works, 'Healthy', (state) => href(['works'], { state })),
      stat('Assignments', tally(counts.assignments), 'Healthy', undefined, held),
    ),
    h(
      'div.columns',
      null,
      h(
        'div.stack',
        null,
        card('Needs attention', needed ? h('ul.items', { id: 'attention' }, attention) : allWell(counts)),
        moving.total > 0 &&
          card(
            'Under way',
            h(
              'ul.items',
              null,
              moving.rows.map((work) => workItem(work, undefined, pulse)),
              more(moving, 'more Work', href(['works'])),
            ),
          ),
      ),
      card('Recent events', events(recent, EVENTS_SHOWN)),
    ),
  ];
}

function allWell({ clusters, works }) {
  if (!sum(clusters)) return empty('No cluster has joined yet. Add one with ', command('towline join NAME'), '.');
  if (!sum(works))
    return empty('Nothing is delivered yet. Start with ', command('towline apply NAME -f FILE --all'), '.');
  return empty(h('span.dot.good', null, 'Nothing needs attention.'));
}

function stat(title, counts, well, link, note) {
  const figure = [
    h('b', null, number((counts[well] ?? 0) + (counts.Behind ?? 0))),
    ` of ${number(sum(counts))} ${well.toLowerCase()}`,
  ];
  return h(
    'section.card.stat',
    { id: title.toLowerCase() },
    h('h2', null, title),
    h('p.figure', null, figure),
    bar(counts),
    legend(counts, link),
    note,
  );
}

function more({ total, rows }, noun, target) {
  const rest = total - rows.length;
  return rest > 0 && h('li.more', { key: noun, 'data-row': true }, nameLink(`and ${count(rest, noun)}`, target));
}

function item(kind, name, target, state, text, aside) {
  return h(
    'li',
    { key: `${kind} ${name}`, 'data-row': true },
    h('div.state', null, badge(state)),
    h(
      'div.text',
      null,
      h('div', null, target ? nameLink(name, target) : h('b', null, name), h('span.kind', null, kind)),
      text,
    ),
    h('div.aside', null, aside),
  );
}

/** The Work's state, unless its rollout or a hold says more. */
function workState(status) {
  const rolling = isRolling(status) && rolloutState(status.rollout);
  if (rolling === 'Halted') return rolling;
  if (['Failed', 'Degraded'].includes(status.state)) return status.state;
  if (status.reason === 'Held' && [false, undefined, 'Progressing'].includes(rolling)) return 'Held';
  return rolling || status.state;
}

function causeLines(work, { rows, otherClusters }) {
  const link = (text, target) => h('a', { href: target, 'data-stop': true }, text);
  const line = (...text) => h('p.cause', { 'data-row': true }, text);
  const cause = ({ clusters, cluster, ...status }) =>
    line(
      link(cluster, assignmentHref(work, cluster)),
      clusters > 1 && ` and ${number(clusters - 1)} more`,
      ' ',
      why(status),
    );
  const rest = `and ${count(otherClusters, 'more cluster')}, for other causes`;
  return [rows.map(cause), otherClusters > 0 && line(link(rest, workHref(work)))];
}

function workItem(work, causes, pulse) {
  const {
    metadata: { name },
    status,
  } = work;
  const shownState = workState(status);
  const isOfRollout = isRolling(status) && !['Degraded', 'Held'].includes(shownState);
  const message = (isOfRollout && status.rollout.message) || (causes ? finding(status) : status.message);
  const halted = status.rollout?.stages?.find((stage) => stage.state === 'Halted');
  // The broker's message for a halt repeats the first cause.
  const summary =
    halted && causes?.rows.length ? `Revision ${status.revision} stopped in stage ${halted.name}` : message;
  const text = [h('p.sentence', null, prose(summary)), causes && causeLines(name, causes)];
  // To go on in spite of failures or holds is for somebody who has opened the Work.
  const buttons = !['Halted', 'Failed', 'Degraded', 'Held'].includes(shownState) && releaseActions(pulse, work);
  return item('Work', name, workHref(name), shownState, text, [progress(work), buttons]);
}

function sourceItem({ metadata: { name }, status }) {
  return item('Source', name, sourceHref(name), status.state, h('p.cause', null, why(status)));
}

function notifierItem({ metadata: { name }, host, status }) {
  const backlog = `${count(Number(status.backlog ?? 0), 'event')} not yet sent to ${host}`;
  return item('notifier', name, undefined, status.state, [h('p', null, backlog), h('p.cause', null, why(status))]);
}

function clusterItem(cluster, pulse) {
  const {
    metadata: { name },
    status,
  } = cluster;
  const state = ['AwaitingApproval', 'Diverged'].includes(status.reason) ? status.reason : status.state;
  const isSilent = state === 'Unknown' && status.lastSeenTime;
  const text = h(
    'p.sentence',
    null,
    isSilent ? ['Its agent was last seen ', time(status.lastSeenTime)] : prose(finding(status)),
  );
  return item('cluster', name, clusterHref(name), state, text, clusterActions(pulse, cluster));
}

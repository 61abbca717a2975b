// One Work on one cluster, down to each object and its reason.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, number } from '../format.js';
import { pinAction, unpinAction } from '../hold-actions.js';
import { holdList } from '../holds.js';
import { badge, card, empty, facts, heading, labels, prose, time, tone, why } from '../parts.js';
import { clusterHref, href, workHref } from '../route.js';
import { checkCard } from './checks.js';

const URGENCY = ['Failed', 'Deleting', 'Progressing', 'Pending', 'Kept', 'Healthy'];

export const load = ({ path: [, work, , cluster] }) => call('assignment', { work, cluster });

export function view(assignment, { pulse }) {
  const { spec, status } = assignment;
  const objects = (status.objects ?? []).toSorted((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
  const hidden = objects.length && status.totalObjects - objects.length;
  const trail = [
    ['Works', href(['works'])],
    [spec.work, workHref(spec.work)],
  ];
  return [
    heading({ trail, title: spec.cluster, state: status.state, aside: pinAction(pulse, assignment) }),
    status.message && h('p.notice', { class: tone(status.state) }, why(status)),
    holdList(status.holds, (hold) => unpinAction(pulse, spec.cluster, hold)),
    h(
      'section.card',
      null,
      facts({
        Cluster: h('a', { href: clusterHref(spec.cluster) }, spec.cluster),
        Stage: spec.stage,
        'Revision wanted': spec.revision,
        'Revision reported': status.revision,
        'Healthy objects': status.totalObjects && `${number(status.healthyObjects)} / ${number(status.totalObjects)}`,
        Reported: time(status.updateTime),
      }),
    ),
    checkCard(status.checks),
    status.lastRepair && repair(status.lastRepair),
    card(
      'Objects',
      objects.length
        ? h('ul.items', { id: 'objects' }, objects.map(object))
        : empty('There is no current report on the objects.'),
      hidden > 0 && empty(`The agent left out ${count(hidden, 'more object')}.`),
    ),
  ];
}

function repair({ time: at, count: repairs, message }) {
  const several = repairs > 1 && ` · the latest of ${count(repairs, 'repair')}`;
  const item = h('li', null, h('div.text', null, prose(message), h('p', null, time(at), several)));
  return card('Last drift repair', h('ul.items', { id: 'repair' }, item));
}

function object(status) {
  const { group, kind, namespace, name, state, replicas, feedback, drift = [], warnings = [] } = status;
  const path = [namespace, name].filter(Boolean).join('/');
  return h(
    'li',
    { key: [group, kind, path].join() },
    h('div.state', null, badge(state)),
    h(
      'div.text',
      null,
      h('div', null, h('b', null, path), h('span.kind', null, kind)),
      (status.reason || status.message) && h('p', null, why(status)),
      drift.map(({ path, manager }) => h('p', null, 'Drift at ', h('code', null, path), manager && `, by ${manager}`)),
      warnings.map((warning) => h('p', null, 'Warning: ', prose(warning))),
      feedback && h('p', null, labels(feedback)),
    ),
    h('div.aside.quiet', null, replicas && `${replicas.ready ?? 0} of ${replicas.desired ?? 0} replicas ready`),
  );
}

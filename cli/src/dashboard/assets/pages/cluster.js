// One cluster: its facts, capacity, Works and events.

import { clusterActions } from '../actions.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { amount, nodes, quantity } from '../format.js';
import { freezeAction, unpinAction } from '../hold-actions.js';
import { holdList } from '../holds.js';
import { card, command, empty, events, facts, heading, labels, prose, time, tone, why } from '../parts.js';
import { href } from '../route.js';
import { assignmentTable, query } from '../table.js';

const NAMES = new Map([
  ['cpu', 'CPU'],
  ['memory', 'Memory'],
  ['pods', 'Pods'],
  ['ephemeral-storage', 'Ephemeral storage'],
]);
const EVENTS_SHOWN = 12;
const NEARLY_FULL = 0.9;

export async function load({ path: [, name] }) {
  const [cluster, works, recent] = await Promise.all([
    call('cluster', { name }),
    call('assignments', { cluster: name, query: query({}) }),
    call('events', { cluster: name }),
  ]);
  return { cluster, works, recent };
}

export function view({ cluster, works, recent }, { pulse }) {
  const { metadata, status } = cluster;
  return [
    heading(
      {
        trail: [['Clusters', href(['clusters'])]],
        title: metadata.name,
        state: status.state,
        aside: clusterActions(pulse, cluster) || freezeAction(pulse, { cluster: metadata.name }, status.holds),
      },
      labels(metadata.labels, 'clusters'),
    ),
    status.message && h('p.notice', { class: tone(status.state) }, why(status)),
    status.facts?.warnings?.map((warning) => h('p.notice.warn', null, prose(warning))),
    holdList(status.holds, (hold) => unpinAction(pulse, metadata.name, hold)),
    h(
      'div.columns',
      null,
      h(
        'div.stack',
        null,
        card('Facts', clusterFacts(cluster)),
        assignmentTable(works, 'work', 'No Work is placed on this cluster.'),
      ),
      h(
        'div.stack',
        null,
        card('Capacity', capacity(status.facts?.resources)),
        card('Events', events(recent, EVENTS_SHOWN)),
      ),
    ),
  ];
}

function clusterFacts({ metadata, spec = {}, status }) {
  const taint = ({ key, value, effect }) => `${key}${value ? `=${value}` : ''}:${effect}`;
  const share = ({ workspace, accepted }) => (accepted ? workspace : `${workspace} (offered)`);
  const window = ({ cron, duration, timeZone = 'UTC' }) =>
    h('div', null, command(cron), ` for ${duration}, ${timeZone}`);
  return facts({
    Kubernetes: status.facts?.kubernetesVersion,
    'Nodes ready': nodes(status.facts),
    Agent: status.agentVersion,
    'Last seen': time(status.lastSeenTime),
    Created: time(metadata.createTime),
    'Certificate expires': time(status.certificateExpireTime),
    'Clock skew': status.clockSkewSeconds && `${status.clockSkewSeconds} s`,
    'kube-system UID': status.memberUid,
    Claims: status.facts?.claims && labels(status.facts.claims),
    Windows: spec.windows?.map(window),
    Taints: spec.taints?.map(taint).join(', '),
    Vars: spec.vars && labels(spec.vars),
    Headroom: spec.headroom && labels(spec.headroom),
    Secrets: status.secretNames?.join(', '),
    'Shared with': status.shares?.map(share).join(', '),
  });
}

function capacity({ allocatable = {}, allocated = {}, pending = {} } = {}) {
  const meter = (resource) => {
    const [total, used, waiting] = [allocatable, allocated, pending].map((amounts) => quantity(amounts[resource]));
    const note = waiting > 0 && `, ${amount(resource, waiting)} waiting`;
    return (
      total > 0 &&
      h(
        'div.meter',
        null,
        h('b', null, NAMES.get(resource) ?? resource),
        h('span', null, `${amount(resource, used)} of ${amount(resource, total)} requested`, note),
        h('div.bar', null, h('span', { class: used / total > NEARLY_FULL ? 'warn' : 'busy', '--share': used / total })),
      )
    );
  };
  const meters = Object.keys(allocatable).map(meter).filter(Boolean);
  return meters.length ? h('div.meters', null, meters) : empty('The agent has reported no capacity.');
}

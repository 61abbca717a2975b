// One Work: its rollout, and then its clusters, its history, its events or the clusters that it leaves out.

import { pauseAction, releaseActions, undoAction } from '../actions.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { count, placement } from '../format.js';
import { freezeAction } from '../hold-actions.js';
import { holdList } from '../holds.js';
import { empty, events, filters, heading, labels, nameLink, progress, tone, why } from '../parts.js';
import { clusterHref, href, sourceHref } from '../route.js';
import { assignmentTable, query } from '../table.js';
import * as history from './history.js';
import { isRolling, rollout } from './rollout.js';
import * as shares from './shares.js';

const TABS = [
  {
    title: 'Clusters',
    load: (work, { params, seen }) => call('assignments', { work: work.metadata.name, query: query(params), seen }),
    view: (list, { params }) => [
      filters(params, 'clusters', list.counts),
      assignmentTable(list, 'cluster', 'No cluster of this Work matches.'),
    ],
  },
  { slug: 'history', title: 'History', ...history },
  { slug: 'shares', title: 'Shares', ...shares },
  {
    slug: 'events',
    title: 'Events',
    load: (work) => call('events', { work: work.metadata.name }),
    view: (list) => h('section.card', null, events(list)),
  },
  {
    slug: 'left-out',
    title: 'Left out',
    load: (work) => call('unchosen', { name: work.metadata.name }),
    view: unchosen,
  },
];

export const hasTab = (slug) => TABS.some((tab) => tab.slug === slug);
const tabOf = ([, , slug]) => TABS.find((tab) => tab.slug === slug);

export async function load(context) {
  const { path, seen } = context;
  const work = await call('work', { name: path[1] });
  const content = await tabOf(path).load(work, context);
  const hasChecks = work.spec.rollout?.stages?.some(({ checks }) => checks);
  return { work, content, findings: hasChecks ? await call('checks', { work: path[1], seen }) : [] };
}

export function view({ work, content, findings }, context) {
  const { metadata, spec, status } = work;
  const { pulse, path } = context;
  const tab = (it) =>
    h(
      'a',
      { href: href(['works', metadata.name, it.slug].filter(Boolean)), 'aria-current': it === tabOf(path) && 'page' },
      it.title,
    );
  const summary = [
    `Revision ${status.revision}`,
    status.chart && `chart ${status.chart}`,
    count(status.objects, 'object'),
    placement(spec.placement),
    spec.suspend && 'suspended',
  ];
  const freeze = freezeAction(pulse, { work: metadata.name }, status.holds);
  // A rollout's own message says nothing of clusters that have broken since they took the revision.
  const hasNews = !isRolling(status) || status.state === 'Degraded';
  const aside = [
    progress(work),
    freeze,
    undoAction(pulse, work),
    pauseAction(pulse, work),
    releaseActions(pulse, work),
  ];
  return [
    heading(
      { trail: [['Works', href(['works'])]], title: metadata.name, state: status.state, aside },
      h('p.summary', null, summary.filter(Boolean).join(' · '), owner(metadata), labels(metadata.labels, 'works')),
    ),
    status.message && hasNews && h('p.notice', { class: tone(status.state) }, why(status)),
    holdList(status.holds),
    status.rollout && rollout(work, findings),
    h('nav.tabs', { 'aria-label': 'About this Work' }, TABS.map(tab)),
    tabOf(path).view(content, { ...context, work }),
  ];
}

function owner({ owner: name }) {
  const [, source] = name?.match(/^source\/(.+)/) ?? [];
  return name && h('span', { id: 'owner' }, 'Owned by ', source ? h('a', { href: sourceHref(source) }, name) : name);
}

function unchosen({ choices = [], nextPageToken }) {
  const choice = (it) =>
    h(
      'li',
      { key: it.cluster, 'data-row': true },
      h('div.state', null, nameLink(it.cluster, clusterHref(it.cluster))),
      h('div.text', null, why(it)),
    );
  return h(
    'section.card',
    null,
    choices.length ? h('ul.items', null, choices.map(choice)) : empty('The placement chose every cluster.'),
    nextPageToken && empty(`These are the first ${choices.length}.`),
  );
}

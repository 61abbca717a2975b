// Keeps the page that the address names up to date. However much changes, one load runs at a time.
//
// A page is a module with `load(context)`, which fetches its data, and `view(data, context)`, which describes it.

import { call, takeKey } from './api.js';
import { h, render } from './dom.js';
import { applyTheme, linkNotice, topBar } from './frame.js';
import { freezeBanner } from './holds.js';
import { onKey } from './keys.js';
import * as assignment from './pages/assignment.js';
import * as cluster from './pages/cluster.js';
import * as clusters from './pages/clusters.js';
import * as freezes from './pages/freezes.js';
import * as grid from './pages/grid.js';
import * as overview from './pages/overview.js';
import * as source from './pages/source.js';
import * as sources from './pages/sources.js';
import * as work from './pages/work.js';
import * as works from './pages/works.js';
import { prose } from './parts.js';
import { arrive, depart } from './position.js';
import { drawQuestion, forgetOffers, lateOutcomes } from './question.js';
import { currentRoute, href, setWorkspace } from './route.js';
import { rowsInSight } from './table.js';

const PULSE_MS = 500;
// Heartbeats and some events change no version.
const RELOAD_MS = 10_000;

const LISTS = new Map([[undefined, overview], ...Object.entries({ grid, clusters, works, sources, freezes })]);
const DETAILS = new Map(Object.entries({ clusters: cluster, works: work, sources: source }));

const main = document.querySelector('main');
let pulse = { link: 'loading' };
let lastLive;
/** What is on the screen: `{page, route, data, error}`. */
let shown;
/** The last load: what it asked for, and when it ended. */
let asked = {};
let loading;

function pageOf({ workspace, path }) {
  if (workspace && workspace !== pulse.workspace) {
    throw new Error(`This link is for the workspace ${workspace}. Start the dashboard with --workspace to open it.`);
  }
  const [section, name, detail] = path;
  if (section === 'works' && detail === 'on' && path.length === 4) return assignment;
  if (section === 'works' && path.length === 3 && work.hasTab(detail)) return work;
  const page = path.length < 3 && (name ? DETAILS : LISTS).get(section);
  if (!page) throw new Error('There is no such page.');
  return page;
}

const placeOf = (route) => JSON.stringify([route?.workspace, route?.path]);

function draw() {
  const route = currentRoute();
  const { page, data, error } = shown ?? {};
  forgetOffers(pulse);
  render(document.querySelector('#top'), topBar(pulse, route));
  render(document.querySelector('#notices'), linkNotice(pulse, lastLive), lateOutcomes());
  const way = !data && [' ', h('a', { href: href(error?.status === 400 ? route.path : []) }, 'Start over')];
  render(
    main,
    page !== freezes && freezeBanner(pulse),
    error && h('p.notice.bad', { id: 'error', role: 'alert' }, prose(error.message), way),
    data && h('div.page', { key: placeOf(shown.route) }, page.view(data, { ...shown.route, pulse })),
  );
  drawQuestion();
  main.classList.toggle('stale', pulse.link !== 'live');
  main.setAttribute('aria-busy', String(asked.address !== location.hash || Boolean(loading?.isMove)));
  const title = [shown?.route.path[1] ?? shown?.route.path[0], pulse.workspace, 'Towline'].filter(Boolean).join(' · ');
  document.title = (pulse.link !== 'live' ? '(!) ' : pulse.attention ? `(${pulse.attention}) ` : '') + title;
}

async function load(seen) {
  const route = currentRoute();
  const isSamePlace = placeOf(route) === placeOf(shown?.route);
  try {
    const page = pageOf(route);
    return { page, route, data: await page.load({ ...route, seen }) };
  } catch (error) {
    // A mistyped filter or an outage leaves the last data in place. The frame tells of the outage.
    if (!isSamePlace || !shown.data || error.status === 404) return { route, error };
    return { ...shown, route, error: pulse.link === 'live' ? error : undefined };
  }
}

async function refresh() {
  if (!pulse.workspace || pulse.link === 'loading') return;
  const isMove = asked.address !== location.hash;
  if (loading && !isMove) return;
  if (isMove) depart();

  const now = performance.now();
  const sight = JSON.stringify(rowsInSight());
  // Resting as long as the last load took keeps a large fleet's page from taking all of the broker's time.
  const mayReload = pulse.link === 'live' && !document.hidden && now - asked.end >= asked.took;
  const isOld = mayReload && (pulse.version !== asked.version || now - asked.end > RELOAD_MS);
  const isScroll = !isMove && !isOld;
  if (isScroll && sight === asked.sight) return;

  asked = { ...asked, address: location.hash, sight, ...(!isScroll && { version: pulse.version }) };
  const mine = (loading = { isMove });
  const loaded = await load(isScroll ? asked.version : undefined);
  if (loading !== mine) return;
  loading = undefined;
  if (!isScroll) Object.assign(asked, { end: performance.now(), took: performance.now() - now });
  const isNewPlace = shown && placeOf(loaded.route) !== placeOf(shown.route);
  shown = loaded;
  draw();
  arrive(isNewPlace);
  refresh();
}

async function beat() {
  try {
    pulse = await call('pulse');
    setWorkspace(pulse.workspace);
  } catch (error) {
    pulse = { ...pulse, link: error.status === 401 ? 'locked' : 'stopped' };
  }
  if (pulse.link === 'live') lastLive = new Date().toISOString();
  setTimeout(beat, PULSE_MS);
  refresh();
  draw();
}

addEventListener('hashchange', () => {
  document.querySelector('dialog').close();
  takeKey();
  refresh();
  draw();
});
document.querySelector('#notices').addEventListener('click', draw);
addEventListener('keydown', onKey);
addEventListener('resize', refresh);
main.addEventListener('scroll', refresh, { capture: true, passive: true });
takeKey();
applyTheme();
beat();

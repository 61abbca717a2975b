// What a reader would find wrong with the page as it is laid out now, as a list of sentences.
(() => {
  const faults = [];
  const name = (it) => `<${it.localName} class="${it.className}"> ${it.innerText.slice(0, 60)}`;
  const scrolls = (overflow) => ['auto', 'scroll'].includes(overflow);
  // Only text gets an ellipsis. A box that crosses the edge is just cut.
  const isCutBox = (it, edge) =>
    getComputedStyle(it).display !== 'inline' && it.getBoundingClientRect().right > edge + 1;

  for (const it of document.querySelectorAll('html, body, body *')) {
    if (!it.innerText || !it.clientWidth || it.closest('.unseen')) continue;
    const { overflowX, overflowY, textOverflow } = getComputedStyle(it);
    const isTooWide = it.scrollWidth > it.clientWidth + 1 && !it.matches('.scroller');
    const hasSign =
      textOverflow === 'ellipsis' &&
      ![...it.children].some((child) => isCutBox(child, it.getBoundingClientRect().right));
    if (isTooWide && (overflowX !== 'visible' || it.matches('html')) && !hasSign) faults.push(`too wide: ${name(it)}`);
    const isTooHigh = it.scrollHeight > it.clientHeight + 1;
    if (isTooHigh && overflowY !== 'visible' && !scrolls(overflowY)) faults.push(`too high: ${name(it)}`);
    if (it.title.includes('`')) faults.push(`backticks in a tooltip: ${it.title}`);
  }
  for (const table of document.querySelectorAll('.scroller')) {
    const rows = [...table.querySelectorAll('tr[data-row]')];
    const height = Number.parseInt(getComputedStyle(table).getPropertyValue('--row'));
    if (table.clientHeight < Math.min(rows.length, 4) * height) faults.push(`a table is ${table.clientHeight} px high`);
    if (rows.some((row) => row.offsetHeight !== height)) faults.push(`a row is not ${height} px high`);
  }
  // Labels, feedback and manifests are data, and stay as they are.
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    if (data.includes('`') && !parentElement.closest('.label, pre')) faults.push(`backticks: ${data}`);
  }
  return faults;
})();

// Lets the keyboard move among the links of a picture, of which Tab reaches only a few.

/** @type {Record<string, (at: number, last: number) => number>} */
const STEPS = {
  ArrowRight: (at) => at + 1,
  ArrowDown: (at) => at + 1,
  ArrowLeft: (at) => at - 1,
  ArrowUp: (at) => at - 1,
  Home: () => 0,
  End: (_, last) => last,
};

/** @param {KeyboardEvent} event @returns {void} */
export function moveInPicture(event) {
  const step = STEPS[event.key];
  const link = event.target;
  if (!step || !(link instanceof SVGAElement) || event.altKey || event.metaKey) return;
  const links = [...(link.closest("[data-arrows]")?.querySelectorAll("a[href]") ?? [])];
  const next = links[step(links.indexOf(link), links.length - 1)];
  if (next instanceof SVGAElement) next.focus();
  event.preventDefault();
}

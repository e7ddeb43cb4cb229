// Keeps the token. It lasts as long as a tab does, and a new tab asks those that are open.

const tabs = new BroadcastChannel("session");

/** @returns {string | null} */
export const token = () => sessionStorage.getItem("token") || null;

/** @param {string} value @returns {void} */
export const signIn = (value) => sessionStorage.setItem("token", value);

/** @returns {void} */
export const forget = () => sessionStorage.clear();

/** @returns {void} */
export const signOutOtherTabs = () => tabs.postMessage({ isOver: true });

/** Calls back whenever another tab has signed this one in or out. @param {() => void} onChange @returns {void} */
export function joinOtherTabs(onChange) {
  tabs.addEventListener("message", ({ data }) => {
    if (data.isAsking && token()) tabs.postMessage({ token: token() });
    if (data.token && !token()) signIn(data.token);
    else if (data.isOver) forget();
    else return;
    onChange();
  });
  if (!token()) tabs.postMessage({ isAsking: true });
}

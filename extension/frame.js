// Where a prompt comes from, or else the refusal that a browser would give it. Only a world that the page's scripts
// cannot reach gives an answer worth trusting.
function describeFrame(action) {
  const feature = `publickey-credentials-${action == "create" ? "create" : "get"}`;
  if (document.featurePolicy?.allowsFeature(feature) === false) {
    return { state: "denied", because: `The page's Permissions-Policy does not allow ${feature} in this frame.` };
  }
  const ancestors = [...(location.ancestorOrigins ?? [])];
  const crossOrigin = ancestors.some((one) => one != self.origin);
  return { origin: self.origin, crossOrigin, ...(crossOrigin && { topOrigin: ancestors.at(-1) }) };
}

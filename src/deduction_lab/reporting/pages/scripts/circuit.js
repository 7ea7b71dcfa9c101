// Initializes the charts that this circuit has.

initializeMaps(charts.heads.length ? initializeAttention() : () => {});
if (charts.graph) initializeEdges();

// Where the ranks of a job that has not finished are, or were when it hung or died.

function frameLine(frame) {
  return make(frame.is_users ? "li.users" : "li", { title: frame.where },
    make("b", frame.name), " ", place(frame.where));
}

// Runs of library frames are folded, but for the innermost Python one, which says what the thread is doing.
function frameList(frames) {
  const runs = [];
  const innermost = frames.findLastIndex((frame) => frame.is_python);
  frames.forEach((frame, index) => {
    const standsAlone = frame.is_users || index === innermost;
    if (standsAlone || !runs.at(-1)?.folds) runs.push({ folds: !standsAlone, frames: [] });
    runs.at(-1).frames.push(frame);
  });
  return make("ol.code", runs.map((run) => (run.frames.length < 2 ? run.frames.map(frameLine)
    : make("li", make("details",
      make("summary", counted(run.frames.length, run.frames[0].is_python ? "library frame" : "native frame")),
      make("ol", run.frames.map(frameLine)))))));
}

function gatheringBox(gathering) {
  return make("div.stack.gathering",
    make("h3", capitalized(gathering.who), make("span.quiet", `: ${gathering.state}`)),
    gathering.threads.map((thread) => [make("p.note", thread.title), frameList(thread.frames)]),
    !gathering.threads.length && make("p.note", "no open frames"));
}

function stacksSection() {
  const leftOut = data.gathering_count - data.gatherings.length;
  return data.gatherings.length > 0 && section("stacks", "Stacks",
    make("span.note", "Like ranks are merged, the rarest first. The innermost frame comes last."),
    make("div.pair", data.gatherings.map(gatheringBox)),
    leftOut > 0 && [make("p.note", `This lists them all, with ${counted(leftOut, "more place")}:`),
      command(`prof stacks${data.run_arguments}`)]);
}


"""An order for a graph's tasks in which few results are alive at once. It takes linear time.

A task is *private* if it has one user, the caller did not ask for it, and its inputs are private.
Private tasks form trees, and the best time for such a tree is just before its user. So a *block*,
which is a task that is not private with the private trees below it, is never split.

1. A depth-first walk from the wanted tasks ranks them all. For a tree that is the answer.
2. Where a result has several users, the walk would keep it until it reached the last by another
   route. So the blocks are played through. Whatever a block makes ready comes next. When nothing
   is, a detour heads for the last user of some result, to free it. Failing that, the rank decides
   where to start anew. (Detours to earlier users too would make a matrix product hold more.)
3. Idle workers take whatever is ready, however far down the order. `find_gates` holds back the
   leaves that would only pile up in front of a chain.
"""

from weftline.engine.dask.tasks import Tasks

_LONGEST_DETOUR = 8  # In blocks. A bound keeps the time linear.


class Order:
    """`sequence` has the needed tasks, each after its inputs."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._is_private = self._find_private()
        self.sequence = self._walk()
        if max(map(len, tasks.users), default=0) > 1:
            self.sequence = self._play(self.sequence)

    def find_gates(self, lead: int) -> dict[int, int]:
        """For some leaves, an earlier task that they should wait for.

        A fold is a chain whose links each take in a private tree. Such a tree waits for the link
        `lead` before its own. That link must end before the tree is of any use, so unlike a window
        over the whole order, this never makes independent work take turns.
        """
        inputs, heights, is_private = self._tasks.inputs, self._tasks.heights, self._is_private
        if max(heights, default=0) <= lead:
            return {}
        gates: dict[int, int] = {}
        folds: dict[int, list[int]] = {}  # The links so far, under the chain's latest task.
        for task in self.sequence:
            if sources := inputs[task]:
                links = folds.pop(sources[0], None)
                if len(sources) > 1 and is_private[sources[-1]]:
                    links = links or []
                    if len(links) >= lead:
                        gate = links[-lead]
                        for side in sources[1:]:
                            # The halves of a balanced tree are no fold.
                            if is_private[side] and heights[side] < heights[gate]:
                                gates[side] = gate
                    links.append(task)
                if links:
                    folds[task] = links
        for task in reversed(self.sequence if gates else ()):
            if task in gates and inputs[task]:
                gate = gates.pop(task)
                for source in inputs[task]:
                    gates.setdefault(source, gate)
        return gates

    def _find_private(self) -> list[bool]:
        tasks = self._tasks
        is_private = [len(users) == 1 for users in tasks.users]
        for task in tasks.wanted:
            is_private[task] = False
        for task in tasks.needed:
            if not is_private[task]:
                for user in tasks.users[task]:
                    is_private[user] = False
        return is_private

    def _walk(self) -> list[int]:
        """Sorts each task's inputs too: private ones last, and otherwise the tallest first."""
        tasks = self._tasks
        inputs, size = tasks.inputs, len(tasks.keys)
        # Ties go by place in the graph, because the order of a set of keys changes between runs.
        precedence = [
            (is_private * size - height) * size + task
            for task, (is_private, height) in enumerate(
                zip(self._is_private, tasks.heights, strict=True)
            )
        ].__getitem__
        is_seen = [False] * size
        walked, stack = [], tasks.wanted[::-1]
        while stack:
            task = stack.pop()
            if task < 0:  # Its inputs are done.
                walked.append(~task)
            elif not is_seen[task]:
                is_seen[task] = True
                if sources := inputs[task]:
                    if len(sources) > 1:
                        sources.sort(key=precedence)
                    stack.append(~task)
                    stack += sources[::-1]
                else:
                    walked.append(task)
        return walked

    def _play(self, walked: list[int]) -> list[int]:
        """A block goes by the number of its last task."""
        inputs, is_private = self._tasks.inputs, self._is_private
        size = len(inputs)
        blocks = [task for task in walked if not is_private[task]]
        begins, ends = [0] * size, [0] * size  # Where each block lies in `walked`.
        begin = 0
        for end, task in enumerate(walked, 1):
            if not is_private[task]:
                begins[task], ends[task], begin = begin, end, end
        users, lacking = self._tasks.users, [0] * size
        lacked = [0] * size  # The sum of the inputs that a block lacks, which names the last one.
        for block in blocks:
            if len(users[block]) > 1:
                users[block].sort(key=ends.__getitem__, reverse=True)
            for user in users[block]:
                lacking[user] += 1
                lacked[user] += block
        users_left = [*map(len, users)]
        is_played = is_private.copy()

        def detour(block: int) -> int | None:
            """The ready block that alone holds this one up, if there is one."""
            for _ in range(_LONGEST_DETOUR):
                if is_played[block] or lacking[block] > 1:
                    break
                if not lacking[block]:
                    return block
                block = lacked[block]
            return None

        played: list[int] = []
        starts = [block for block in reversed(blocks) if not lacking[block]]
        ready: list[int] = []
        last_users: list[int] = []
        goal = None
        while ready or starts:
            if ready:
                block = ready.pop()
            elif not last_users:
                block = starts.pop()
            elif (found := detour(goal := last_users.pop())) is not None:
                block = found
            else:
                goal = None
                continue
            if is_played[block]:
                continue
            is_played[block] = True
            played += walked[begins[block] : ends[block]]
            for source in inputs[block]:
                users_left[source] -= 1
                if users_left[source] == 1:
                    last_users += [user for user in users[source] if not is_played[user]]
            for user in users[block]:
                lacking[user] -= 1
                lacked[user] -= block
                if not lacking[user]:
                    ready.append(user)
            if goal is not None and not lacking[goal]:  # Ahead of the others, which free nothing.
                ready.append(goal)
                goal = None
        return played

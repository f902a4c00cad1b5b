package tree

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Programs returns the process that does each rank's work, beneath any wrapper scripts.
func (t *Tree) Programs() map[*Rank]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	members, isParent := map[*Rank][]*member{}, map[*member]bool{}
	for _, m := range t.look() {
		members[m.owner], isParent[m.parent] = append(members[m.owner], m), true
	}
	programs := map[*Rank]int{}
	for r, own := range members {
		programs[r] = programAmong(own, isParent).pid
	}
	return programs
}

// programAmong passes over debuggers, and prefers the first with an MPI library. Else it goes by CPU
// time, where a process with children has to show that it is more than their wrapper.
func programAmong(members []*member, isParent map[*member]bool) *member {
	if len(members) == 1 {
		return members[0]
	}
	members = those(members, func(m *member) bool {
		return !slices.ContainsFunc(members, func(other *member) bool { return other.parent == m && other.isTracedBy(m) })
	})
	if i := slices.IndexFunc(members, (*member).usesMPI); i >= 0 {
		return members[i]
	}
	const wrapping = ticksPerSecond / 5
	likelihood := func(m *member) int64 {
		switch {
		case !m.plain():
			return -2 * wrapping
		case isParent[m]:
			return int64(m.ownTicks) - wrapping
		case m.name == "sleep":
			return -1
		}
		return int64(m.ownTicks)
	}
	return slices.MaxFunc(members, func(a, b *member) int { return cmp.Compare(likelihood(a), likelihood(b)) })
}

func (m *member) isTracedBy(tracer *member) bool {
	status, _ := os.ReadFile(m.path("status"))
	return strings.Contains(string(status), "\nTracerPid:\t"+strconv.Itoa(tracer.pid)+"\n")
}

// Owner returns the rank that a process belongs to, or nil.
func (t *Tree) Owner(pid int) *Rank {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.census(t.list()) {
		if m.pid == pid && m.owner != t.strays {
			return m.owner
		}
	}
	return nil
}

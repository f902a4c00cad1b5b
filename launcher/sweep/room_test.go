package sweep

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// However small jobs keep coming, the first in the queue starts once those that ran before it have ended.
func TestNothingIsSharedAndNobodyStarves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var room Room
		for range rapid.IntRange(1, 4).Draw(t, "hosts") {
			room.Add(rapid.IntRange(1, 8).Draw(t, "slots"), rapid.IntRange(0, 2).Draw(t, "GPUs"))
		}
		needs := rapid.Custom(func(t *rapid.T) Need {
			return Need{rapid.IntRange(1, 12).Draw(t, "ranks"), rapid.IntRange(1, 2).Draw(t, "width"), rapid.IntRange(0, 1).Draw(t, "GPUs"), rapid.IntRange(0, 2).Draw(t, "per host")}
		})
		waiting := slices.DeleteFunc(rapid.SliceOfN(needs, 1, 60).Draw(t, "jobs"), func(n Need) bool { return !room.CanHold(n) })
		var running [][]Part
		for before := 0; len(waiting) > 0; {
			i, parts := room.Next(waiting)
			if i < 0 {
				if before == 0 {
					t.Fatalf("%+v waits for jobs that came after it", waiting[0])
				}
				room.GiveBack(running[0])
				running, before = running[1:], before-1
				continue
			}
			waiting, running = slices.Delete(waiting, i, i+1), append(running, parts)
			if i == 0 {
				before = len(running)
			}
			held := map[[3]int]bool{}
			for _, p := range slices.Concat(running...) {
				for kind, numbers := range [][]int{p.Slots, p.GPUs} {
					for _, n := range numbers {
						if held[[3]int{p.Host, kind, n}] {
							t.Fatalf("%+v is given out twice", p)
						}
						held[[3]int{p.Host, kind, n}] = true
					}
				}
			}
		}
	})
}

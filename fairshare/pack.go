package fairshare

import "cmp"

// Pack puts ranks on as few hosts as hold them, given the room on each, and returns how many go
// where, or nil. The last go where they fit most tightly, which leaves whole hosts for wide jobs.
// PerHost, unless it is 0, is how many a host must take.
func Pack(room []int, ranks, perHost int) (counts []int) {
	counts = make([]int, len(room))
	for left := ranks; left > 0; {
		wanted, best := min(left, cmp.Or(perHost, left)), -1
		for i, free := range room {
			switch {
			case counts[i] > 0 || free == 0 || perHost > 0 && free < wanted:
			case best < 0, room[best] < wanted && free > room[best], free >= wanted && free < room[best]:
				best = i
			}
		}
		if best < 0 {
			return nil
		}
		counts[best] = min(wanted, room[best])
		left -= counts[best]
	}
	return counts
}

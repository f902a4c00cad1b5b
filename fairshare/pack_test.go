package fairshare

import (
	"slices"
	"testing"
)

func TestPack(t *testing.T) {
	for _, c := range []struct {
		room           []int
		ranks, perHost int
		want           []int
	}{
		{[]int{1, 4, 2}, 2, 0, []int{0, 0, 2}},
		{[]int{1, 4, 2, 4}, 5, 0, []int{1, 4, 0, 0}},
		{[]int{2, 2, 2}, 3, 0, []int{2, 1, 0}},
		{[]int{1, 4, 2}, 4, 2, []int{0, 2, 2}},
		{[]int{1, 4, 1}, 4, 2, nil},
		{[]int{1, 1}, 3, 0, nil},
	} {
		if got := Pack(c.room, c.ranks, c.perHost); !slices.Equal(got, c.want) {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}

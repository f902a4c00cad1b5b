package transport

import (
	"testing"
	"time"
)

// The server is OpenSSH's serverloop.c with ClientAliveCountMax 1: any byte puts off its
// probe, a whole packet answers one, and a second unanswered probe ends the connection.
func TestSupplyLasts(t *testing.T) {
	const tick, probe = 100 * time.Millisecond, 68
	for interval, lasts := range map[time.Duration]time.Duration{time.Second: 14 * time.Hour, 15 * time.Second: 11 * 24 * time.Hour} {
		var d drip
		var heard time.Duration
		var unread, sent, unanswered int
		start := time.Now()
		for age := time.Duration(0); age < lasts; age += tick {
			if age-heard >= interval {
				unread, unanswered, heard = unread+probe, unanswered+1, age
			}
			if n := d.due(unread, start.Add(age)); n > 0 {
				if (sent+n)/requestSize > sent/requestSize {
					unanswered = 0
				}
				sent, heard = sent+n, age
			}
			if unanswered > 1 || sent > supplySize {
				t.Fatalf("with probes every %v, it lasts only %v", interval, age)
			}
		}
	}
}

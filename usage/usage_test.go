package usage

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestEnergyAndFrequency(t *testing.T) {
	root := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(root, "sys", name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(text+"\n"), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	for zone, name := range map[string]string{"0": "package-0", "0:0": "core", "0:1": "dram"} {
		write("class/powercap/intel-rapl:"+zone+"/name", name)
		write("class/powercap/intel-rapl:"+zone+"/max_energy_range_uj", "4000000000")
		write("class/powercap/intel-rapl:"+zone+"/energy_uj", "3000000000")
	}
	for name, value := range map[string]string{"governor": "powersave", "min_freq": "800000", "max_freq": "3500000", "setspeed": "<unsupported>"} {
		write("devices/system/cpu/cpu0/cpufreq/scaling_"+name, value)
	}
	m := NewMeter(root, func() map[int][]int { return nil })
	m.energy = newEnergy(root)
	task := &Task{}
	m.Add(task)
	m.Stop()
	m.End(task, &syscall.Rusage{Maxrss: 2048})
	write("class/powercap/intel-rapl:0/energy_uj", "500000000") // it has wrapped
	write("class/powercap/intel-rapl:0:0/energy_uj", "3900000000")
	write("class/powercap/intel-rapl:0:1/energy_uj", "3500000000")

	table := Table{Parsable: true, NoHeader: true}
	if err := table.AddColumns("ConsumedEnergy,consumedenergyraw,ReqCPUFreqMin,ReqCPUFreq,ReqCPUFreqGov,AveCPUFreq,MaxRSS,MaxVMSize"); err != nil {
		t.Fatal(err)
	}
	if got := table.Format([]*Job{{Report: m.Report("a", false)}}); got != "2K|2000|0.80G|3.50G|powersave||2M|\n" {
		t.Errorf("got %q", got)
	}
}

func TestReportsMergeInAnyOrder(t *testing.T) {
	host := func(name string, rank int, rss float64) Report {
		figure := single(Extreme{rss, rank, name})
		return Report{Steps: []Step{{Tasks: 1, Hosts: []Host{{Name: name}}, Figures: map[Quantity]Spread{RSS: figure, PeakRSS: figure}}}}
	}
	job := &Job{ID: "7"}
	for _, report := range []Report{host("n2", 2, 3<<20), host("n3", 1, 3<<20), host("n1", 0, 1<<10)} {
		job.Merge(report)
	}
	var table Table
	if err := table.AddColumns("jobid%4,nodelist%-7,maxrss%6,maxrssnode%3,TRESUsageInMinTask%6,averss%4"); err != nil {
		t.Fatal(err)
	}
	const want = "JobI Nodelis MaxRSS Max TRESUs AveR \n---- ------- ------ --- ------ ---- \n 7.0 n[1-3]      3M  n3  mem=0   2M \n"
	if got := table.Format([]*Job{job}); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func FuzzColumns(f *testing.F) {
	f.Add("all,jobid%-3,maxrss%0")
	f.Fuzz(func(t *testing.T, list string) {
		var table Table
		if len(list) < 100 && table.AddColumns(list) == nil && table.Format([]*Job{{Steps: []Step{{}}}}) == "" {
			t.Fatalf("%q prints nothing", list)
		}
	})
}

package transport

import (
	"maps"
	"strings"
	"testing"
)

const jobDetails = `JobId=7 JobName=Nodes=x
   NumNodes=4 NumCPUs=16
   JOB_GRES=gpu:7
     Nodes=N[1-2] CPU_IDs=0-3 Mem=0 GRES=nic:1(IDX:0),gpu:a100:2(IDX:0,2)
     Nodes=big CPU_IDs=0,2 Mem=0 GRES=gpu:a100:1(IDX:0),gpu:v100:2(IDX:1-2)
     Nodes=plain CPU_IDs=0 Mem=0 GRES=
`

func TestGPUsByHost(t *testing.T) {
	if got, want := gpusByHost(jobDetails), map[string]int{"n1": 2, "n2": 2, "big": 3, "plain": 0}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzGPUsByHost(f *testing.F) {
	f.Add(jobDetails)
	f.Fuzz(func(t *testing.T, job string) {
		for host, gpus := range gpusByHost(job) {
			if gpus < 0 || gpus > 0 && !strings.Contains(job, "gpu:") {
				t.Errorf("%s has %d GPUs", host, gpus)
			}
		}
	})
}

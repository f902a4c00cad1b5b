package rankmap

import "gompiexec/topology"

// GPUs returns how many a host's ranks would see.
func GPUs(host Host) int {
	_, gpus := newHardware(&Policy{}, host.Topology).visibleGPUs(host.Env)
	return len(gpus)
}

// OnlyGPUs returns the variables that leave just some of those visible, by their numbers.
func OnlyGPUs(host Host, numbers []int) []string {
	if len(numbers) == 0 {
		return nil
	}
	vendor, gpus := newHardware(&Policy{}, host.Topology).visibleGPUs(host.Env)
	var words []string
	for _, number := range numbers {
		words = append(words, gpus[number].word)
	}
	return gpuVariables(vendor, words, host.Env)
}

// followGPUs binds each rank near the GPU that has its local number, as PyTorch's scripts choose
// that one. All GPUs stay visible, and are numbered as we count them.
func (h hardware) followGPUs(env map[string]string, locals []int, bindings []Binding) {
	vendor, gpus := h.visibleGPUs(env)
	for i := 0; i < len(bindings) && gpus != nil; i++ {
		gpu := gpus[locals[i]%len(gpus)]
		if near := gpu.CPUs.And(h.usable); !near.Empty() && !h.policy.ChoosesCPUs() {
			bindings[i].CPUs, bindings[i].Seat = near, nil
		}
		bindings[i].Devices = []string{gpu.label()}
	}
	if h.policy.OpenMP {
		h.planThreads(bindings)
	}
	for i := range bindings {
		switch vendor {
		case topology.NVIDIA:
			bindings[i].Defaults = append(bindings[i].Defaults, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
		case topology.Intel:
			bindings[i].Defaults = append(bindings[i].Defaults, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1")
		default:
		}
	}
}

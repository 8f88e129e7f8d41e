package kube

import (
	"fmt"
	"path"
	"strings"
)

// Pass is a pass of tenon score over files, cut into shards.
type Pass struct {
	Shards, Parallel int    // in all, and at once
	DataVolume       string // the pods' working folder
	Out              string // each shard writes this file, with its index before the ending
}

// Score gives a ConfigMap and an Indexed Job, whose pods each score one shard.
func Score(w Workload, pass Pass, o Options) (*Manifests, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	d, err := w.demand()
	if err != nil {
		return nil, err
	}
	data, err := volume("data", pass.DataVolume)
	if err != nil {
		return nil, err
	}
	name, root := objectName(o.Name)+"-score", o.root(w.Models)
	p, err := newPod(name, "score", w, d, root, o)
	if err != nil {
		return nil, err
	}
	p.mount(data, dataMount, false)
	p.container["workingDir"], p.spec["restartPolicy"] = dataMount, "Never"

	const index = "$(JOB_COMPLETION_INDEX)" // Kubernetes sets it in an Indexed Job's pods
	ending := path.Ext(pass.Out)
	stem := strings.TrimSuffix(pass.Out, ending)
	p.addArgs(literal(o.Flags...)...)
	p.addArgs("--shard", fmt.Sprint(index, "/", pass.Shards), "--out", strings.Join(literal(stem+"-", ending), index))

	m := &Manifests{Objects: []Object{p.settings, newObject("batch/v1", "Job", name, o.Namespace, tree{"spec": tree{
		"completionMode": "Indexed", "completions": pass.Shards, "parallelism": pass.Parallel,
		"backoffLimitPerIndex": 2, "template": p.template(),
		"podFailurePolicy": tree{"rules": []tree{
			// Bad input, and a model that does not fit, would only fail again. An eviction is no failure.
			{"action": "FailIndex", "onExitCodes": tree{"operator": "In", "values": []int{2, 3}}},
			{"action": "Ignore", "onPodConditions": []tree{{"type": "DisruptionTarget", "status": "True"}}},
		}},
	}})}}
	m.notef("the volume %s must hold a copy of %s", o.ModelVolume, root)
	m.notef("the pods read from the volume %s, and write %s-0%s to %[2]s-%[4]d%[3]s there", pass.DataVolume, stem, ending, pass.Shards-1)
	return m, nil
}

#!/bin/sh
# A Slurm cluster of a head and two nodes, n1 and n2. It is the first process of new pid, network, mount and UTS
# namespaces, so nothing of it can be reached from outside or outlives it. Its files go in the folder $1.
set -eu
cd "$1"

hostname head
mount -t tmpfs none /run
printf '127.0.0.1 localhost\n192.0.2.10 head\n192.0.2.1 n1\n192.0.2.2 n2\n' > hosts
mount --bind hosts /etc/hosts
ip link set lo up
ip link add switch type bridge
ip address add 192.0.2.10/24 dev switch
ip link set switch up

mkdir -m 755 /run/munge state
head -c 128 /dev/urandom > munge.key
chmod 600 munge.key
munged --force --key-file munge.key --log-file munged.log --seed-file munge.seed

cat > slurm.conf << END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=$1/state
SlurmdSpoolDir=$1/spool-%n
SlurmdPidFile=$1/%n.pid
SlurmctldPidFile=$1/head.pid
SlurmctldLogFile=$1/head.log
SlurmdLogFile=$1/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
MessageTimeout=5
NodeName=n[1-2] CPUs=2
PartitionName=all Nodes=n[1-2] Default=yes State=UP
END
export SLURM_CONF="$1/slurm.conf"
slurmctld -D 2> /dev/null &

for number in 1 2; do
	node=n$number
	ip netns add $node
	ip link add $node type veth peer name eth0 netns $node
	ip link set $node master switch up
	ip -n $node address add 192.0.2.$number/24 dev eth0
	ip -n $node link set eth0 up
	ip -n $node link set lo up
	# The shell stays as the node's first process, which reaps what slurmd leaves.
	nsenter --net=/run/netns/$node unshare --uts --pid --fork --mount-proc \
		sh -c "hostname $node; slurmd -D 2> /dev/null & sleep infinity; exit" &
done

until [ "$(sinfo --noheader --format '%D %t' 2> /dev/null)" = "2 idle" ]; do sleep 0.1; done
echo ready
wait

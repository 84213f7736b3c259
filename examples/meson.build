quota_demo = executable('quota_demo', 'quota_demo.c', dependencies: [berth_dep, dl])

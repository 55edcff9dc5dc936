datadir = get_option('datadir')
install_data('completions/workfs.bash', rename: 'workfs', install_dir: datadir / 'bash-completion/completions')
install_data('completions/workfs.fish', install_dir: datadir / 'fish/vendor_completions.d')
install_data('completions/_workfs', install_dir: datadir / get_option('zsh_completions'))

docs = meson.project_source_root() / 'docs'
install_subdir(docs, strip_directory: true, install_dir: datadir / 'doc/workfs', install_tag: 'doc')

python = import('python').find_installation(modules: 'markdown_it', required: get_option('man'))
if python.found()
  foreach page : ['workfs.1', 'workfs.json.5', 'workfs-settings.json.5', 'workfs-sources.json.5']
    custom_target(page,
      command: [python, files('make-man'), workfs, docs / 'reference', '@OUTPUT@', '@DEPFILE@'],
      output: page,
      depfile: page + '.d',
      install: true,
      install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
      install_tag: 'man',
    )
  endforeach
endif

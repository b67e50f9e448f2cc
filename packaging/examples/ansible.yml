# Installs the agent. Make the credential once, on the collector's host, and encrypt it:
#   hwmuster token create 'node[01-99]' --output credential && ansible-vault encrypt credential
# The package must be in a repository that the nodes use.
- name: Report the nodes' hardware to hwmuster
  hosts: nodes
  become: true
  tasks:
    - name: Install hwmuster
      ansible.builtin.package:
        name: hwmuster
    - name: Copy the credential
      ansible.builtin.copy:
        src: credential
        dest: /etc/hwmuster/credential
        owner: root
        mode: "0600"
      diff: false
      notify: Restart the agent
    - name: Start the agent
      ansible.builtin.service:
        name: hwmuster-agent
        enabled: true
        state: started
  handlers:
    - name: Restart the agent
      ansible.builtin.service:
        name: hwmuster-agent
        state: restarted

<View visibleWhen="choice-unselected" whenTagName="trouble" whenChoiceValue="broken,reported">
  <Header value="Does the image hold personal data, as the GDPR defines it?"/>
  <View className="meaning"><Header value="That is, anything about a person who is, or could be, identified."/></View>
  <Choices name="personal_data" toName="image" choice="single-radio" showInline="true" required="true" requiredMessage="Say whether the image holds personal data.">
    <Choice value="Yes" alias="yes" hotkey="y"/>
    <Choice value="No" alias="no" hotkey="n"/>
  </Choices>
</View>
